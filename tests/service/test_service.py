"""One real server for all of these, since it and each run take many seconds. Any test also works alone."""

import json
import os
import re
import signal
import socket
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import httpx
import pandas as pd
import psutil
import pytest
import yaml
from filelock import FileLock
from prefect.client.orchestration import get_client
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from stagetune.deployments.connection import prefect_settings
from stagetune.deployments.definitions import deployment, listing, pause_until_it_returns
from stagetune.deployments.specs import DeploymentSpec
from stagetune.tasks.runtime.prefect.artifacts import as_text
from tests.forecasting.made_up import bars_around
from tests.service.harness import MARKUP, Up, eventually, goes_on_without_its_lease, served, web_server, write_config
from tests.support.accounts import as_nobody, needs_root
from tests.support.browser import browser_page, needs_chromium
from tests.support.commands import REAL, command, finish, job_processes, stages_of, wait_until
from tests.support.paths import ROOT
from tests.support.runs import plan_of, run_inline

pytestmark = [pytest.mark.xdist_group("service"), pytest.mark.timeout(1800)]

SECRET = "planted-s3cret-4711"
TRAINED = ["cache-data", "build-buckets", "finetune-tokenizer", "finetune-predictor", "calibrate", "validate"]
TICK = timedelta(seconds=4)
ENDLESS = ["predictor.steps=1000000", "predictor.validate_every=1000000", "tracking.comet=null"]


@pytest.fixture(scope="module")
def messages():
    return []


@pytest.fixture(scope="module")
def up(tmp_path_factory, messages):
    folder = tmp_path_factory.mktemp("service")
    (folder / "update.py").write_text("print('fetched'); raise SystemExit(int(open('status').read()))")
    (folder / "status").write_text("0")
    data = {"path": "data", "lookback": 12, "horizon": 2, "refresh": [sys.executable, "update.py"]}
    comet = {"offline": True, "tags": [f"key={SECRET}"]}
    config = write_config(folder, data=data, notify=["ALERTS"], tracking={"comet": comet})
    with web_server(lambda _, body: messages.append("{title}. {message}".format(**json.loads(body)))) as chat:
        up = Up(folder, {"COMET_API_KEY": SECRET, "ALERTS": f"{chat.replace('http', 'json')}/{SECRET}"}, proxy=chat)
        try:
            up.start(config)
            yield up
        finally:
            up.stop()


@pytest.fixture(scope="module")
def two_runs(up):
    printed = re.search(r"^  prefect (deployment run .*)", up.output, re.MULTILINE)[1]
    assert printed == "deployment run sequential-finetune/default --watch"
    watched = [up.prefect(*printed.split(), env={"COLUMNS": "400"}).stdout for _ in range(2)]
    return [up.ended({"id": re.search(r"UUID: (\S+)", text)[1]}) | {"printed": text} for text in watched]


def states(stages):
    return {name: task["state_name"] for name, task in stages.items()}


def training(up, run):
    """Waits until the predictor has taken a step. Returns the step that it resumed from."""
    log = up.log(run, containing="/1000000: loss")
    assert job_processes(up.folder)
    resumed = re.search(r"Resuming from the checkpoint at step (\d+)", log)
    return int(resumed[1]) if resumed else 0


def run_here(up, *arguments):
    """A `stagetune run`, and its flow run."""
    since = datetime.now(UTC).isoformat()
    process = up.stagetune("run", "bars.yaml", *arguments, env={"PREFECT_HOME": str(up.folder / "new")})
    return process, eventually(lambda: up.runs(start_time={"after_": since}, deployment_id={"is_null_": True}))[0]


def test_a_deployment_completes_and_is_then_cached(up, two_runs):
    first, second = (up.stages(run) for run in two_runs)
    always = dict.fromkeys(["probe-batch-size", "finetune-head"], "Skipped")
    always |= dict.fromkeys(["promote", "report", "prune-checkpoints"], "Completed")
    assert [(run["name"], run["state_name"], run["state"]["message"]) for run in two_runs] == [
        ("bars", "Completed", "version 1 promoted. Version 1 is live."),
        ("bars (nothing new)", "Completed", "version 1 is the champion. Version 1 is live."),
    ]
    assert states(first) == dict.fromkeys(TRAINED, "Completed") | always
    assert states(second) == dict.fromkeys([*TRAINED, "validate-champion"], "Cached") | always
    assert {second[name]["state"]["message"] for name in TRAINED} == {"nothing it reads has changed"}
    assert "bars: Completed. version 1 promoted" in up.output
    assert not Path(os.environ["PREFECT_HOME"], "profiles.toml").exists()
    (sign_off,) = eventually(lambda: up.events("prefect.flow-run.stopped", two_runs[0]))
    assert "prefect.tag.stagetune" in [it["prefect.resource.id"] for it in sign_off["related"]]  # or the rule misses it


def test_tasks_are_linked_by_the_artifacts_that_they_pass(up, two_runs):
    for run, rivals in zip(two_runs, (set(), {"validate-champion"}), strict=True):
        stages = up.stages(run)
        names = {task["id"]: name for name, task in stages.items()}
        given = {
            name: {names[source["id"]] for sources in task["task_inputs"].values() for source in sources}
            for name, task in stages.items()
        }
        windows = {"cache-data", "build-buckets"}
        assert given == {name: {*windows, "calibrate"} for name in ("validate", *rivals)} | {
            "cache-data": set(),
            "build-buckets": {"cache-data"},
            "probe-batch-size": windows,
            "finetune-tokenizer": {*windows, "probe-batch-size"},
            "finetune-predictor": {*windows, "finetune-tokenizer", "probe-batch-size"},
            "finetune-head": {*windows, "finetune-tokenizer", "finetune-predictor"},
            "calibrate": {*windows, "finetune-tokenizer", "finetune-predictor", "finetune-head"},
            "promote": {"validate", *rivals},
            "report": {"promote"},
            "prune-checkpoints": {"report"},
        }


def test_a_run_has_log_lines_and_artifacts_and_tells_of_its_promotion(up, two_runs, messages):
    log, artifacts = up.log(two_runs[0], containing="is the champion"), up.artifacts(two_runs[0])
    assert re.search(r"finetune-predictor: step \d+/12: loss [\d.]+, [\d,.]+ samples/s, \d+s left", log)
    assert artifacts["bars-progress"]["data"] == 100
    assert "Version 1 is the champion" in artifacts["bars-verdict"]["data"]
    assert json.loads(artifacts["bars-comparison"]["data"])[0].keys() >= {"Metric", "Version 1", "Baseline"}
    pictures = {key for key, artifact in artifacts.items() if "(data:image/png;base64," in str(artifact["data"])}
    assert pictures >= {"bars-loss-curves-predictor", "bars-forecasts-against-what-happened"}
    assert "data.refresh: fetched" in log
    assert sum(text.startswith("bars: version 1 was promoted. This model") for text in messages) == 1
    assert up.events("stagetune.model.promoted")[-1]["payload"]["version"] == 1


def test_comets_archives_hold_the_metrics_and_no_secret(up, two_runs):
    archives = [zipfile.ZipFile(file) for file in (up.folder / "comet-offline").glob("*.zip")]
    contents = [b"".join(map(archive.read, archive.namelist())).decode() for archive in archives]
    assert len(contents) == 2  # the tokenizer's and the predictor's; the cached run added none
    assert all(text.count('"train/loss"') == 12 and "key=***" in text for text in contents)
    assert sum('"model/crps"' in text for text in contents) == 1
    assert not any(SECRET in text for text in contents)


@needs_chromium
def test_a_browser_sees_the_stage_states_a_plot_and_the_form(up, two_runs):
    from playwright.sync_api import expect

    site, requested = up.url.removesuffix("/api"), []
    with browser_page() as page:
        page.on("request", lambda request: requested.append(request.url))

        page.goto(f"{site}/v2/runs/flow-run/{two_runs[1]['id']}")
        page.get_by_role("tab", name="Task Runs").click()
        tasks = page.get_by_role("tabpanel")
        expect(tasks.get_by_text("Cached", exact=True)).to_have_count(7)
        expect(tasks.get_by_text("Completed", exact=True)).to_have_count(3)
        expect(tasks.get_by_text("finetune-predictor", exact=True)).to_be_visible()

        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("bars-loss-curves-predictor").click()
        plot = page.get_by_role("img", name="Loss curves: predictor").first
        expect(plot).to_be_visible()
        assert plot.evaluate("image => image.decode().then(() => image.naturalWidth)") > 400

        page.goto(f"{site}/v2/deployments/deployment/{two_runs[1]['deployment_id']}/run")
        expect(page.get_by_text("Settings to change for this run")).to_be_visible()
    assert [url for url in requested if not url.startswith((site, "data:", "blob:"))] == []


@needs_chromium
@pytest.mark.slow
def test_a_browser_goes_from_the_printed_link_to_the_verdict_the_page_and_an_older_report(up, two_runs):
    from playwright.sync_api import expect

    site, config = up.url.removesuffix("/api"), up.folder / "bars.yaml"
    older_ui = re.search(r"URL: (\S+)", two_runs[0]["printed"])[1]
    assert f"Models and reports: {site}/stagetune/" in up.output
    assert run_inline(config, "calibrate.blend=false", "promote.enabled=false").version == 2
    finish(up.stagetune("models", "promote", config, "2"))
    assert up.verdicts("bars")[0]["description"] == "Version 2 is live. It was promoted by hand."
    markup = up.call("POST", "/artifacts/", {"type": "markdown", "data": as_text(MARKUP)})
    skill = re.compile(r"Pinball loss is \d+\.\d+% (lower|higher)")

    with browser_page() as page:
        page.set_viewport_size({"width": 1280, "height": 2000})  # the older UI lists only the artifacts in view
        for ui in (site, f"{site}/v2"):
            page.goto(f"{ui}/artifacts/artifact/{markup['id']}")
            text = page.get_by_text(MARKUP).filter(visible=True).last
            expect(text).to_be_visible()
            assert text.locator("a, img, em, del").count() == 0

            page.goto(older_ui.replace(site, ui))
            page.locator(".p-tab, [role=tab]").filter(has_text="Artifacts").click()
            page.get_by_text("bars-verdict").click()
            link = page.get_by_role("link", name="Open the page of versions and reports")
            expect(link).to_be_visible()
            report = page.get_by_role("link", name="Open this report")
            expect(report).to_have_attribute("href", "/stagetune/bars/versions/1")
            # The newer UI draws the artifact again when its run arrives, so one look may find it gone.
            verdict = eventually(lambda: skill.search(page.locator("body").inner_text())).string
            assert "Version 1 is the champion: there was no model to beat." in verdict
            assert not re.search(r"&#|\\", verdict)
            if ui == site:  # which opens links in a new tab
                with page.expect_popup() as opened:
                    link.click()
                expect(opened.value).to_have_url(f"{site}/stagetune/bars")
        link.click()

        expect(page.locator("#live h2")).to_have_text("Version 2 is live.")
        page.get_by_role("link", name="Version 1", exact=True).click()
        expect(page.get_by_role("heading", level=1)).to_have_text("bars, version 1")
        expect(page.get_by_role("navigation")).to_contain_text("Version 2 is live.")

        assert not finish(up.stagetune("models", "rollback", config)).stderr
        page.get_by_role("link", name="← bars").click()
        expect(page.locator("#live h2")).to_have_text("Version 1 is live.")
        expect(page.get_by_role("row").filter(has=page.get_by_role("link", name="Version 2"))).to_contain_text("rolled")
        page.goto(f"{site}/v2/artifacts/artifact/{up.verdicts('bars')[0]['id']}")
        expect(page.get_by_role("heading", name="Version 1 is live.")).to_be_visible()


def test_another_web_page_cannot_start_a_run(up):
    site = up.url.removesuffix("/api")
    start = f"{up.url}/deployments/{up.deployment('default')['id']}/create_flow_run"
    before = len(up.runs())
    renamed = f"page.example:{httpx.URL(site).port}"
    with httpx.Client(trust_env=False, timeout=120) as client:
        for headers in (
            {"Origin": "https://page.example"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
            {"Origin": f"http://{renamed}", "Host": renamed},
        ):
            assert client.post(start, json={}, headers=headers).status_code == 403
            assert client.get(f"{site}/stagetune/bars", headers=headers).status_code == 403
        own = client.post(f"{up.url}/flow_runs/count", json={}, headers={"Origin": site})
    assert own.json() == before
    assert own.headers["X-Frame-Options"] == "SAMEORIGIN"
    with pytest.raises(InvalidStatus, match="403"):
        connect(f"{up.url.replace('http', 'ws', 1)}/events/in", origin="https://page.example", proxy=None)


STRANGER = """
port, start = int(sys.argv[1]), sys.argv[2]
socket_headers = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
requests = [
    *(("GET", path, {}) for path in ("/", "/v2/", "/ui-settings", "/api/health", "/stagetune/", "/stagetune/bars")),
    ("GET", "/api/events/in", socket_headers | {"Sec-WebSocket-Key": "A" * 22 + "=="}),
    ("POST", start, {}),
    ("POST", start, {"X-Forwarded-For": f"127.0.0.1:{sys.argv[3]}"}),
]
for method, path, headers in requests:
    client = http.client.HTTPConnection("127.0.0.1", port)
    client.request(method, path, "{}" if method == "POST" else None, headers | {"Content-Type": "application/json"})
    print(client.getresponse().status)
"""


@needs_root
def test_another_account_is_refused_everywhere(up):
    start, port = f"/api/deployments/{up.deployment('default')['id']}/create_flow_run", httpx.URL(up.url).port
    before = len(up.runs())
    with socket.create_connection(("127.0.0.1", port)) as ours:
        assert as_nobody(STRANGER, port, start, ours.getsockname()[1]).split() == ["403"] * 9
    assert len(up.runs()) == before


def test_a_tunnel_is_let_in_but_not_what_a_proxy_passes_on(up):
    get = partial(httpx.get, f"{up.url}/health", trust_env=False, timeout=120)
    assert get(headers={"Host": "localhost:8080"}).status_code == 200
    for header in ({"X-Forwarded-For": "192.0.2.1"}, {"Forwarded": "for=192.0.2.1"}):
        assert get(headers=header).status_code == 403


def test_the_runner_works_in_the_service_folder_and_not_in_tmp(up):
    eventually(lambda: list(up.folder.glob("home/service/runner_storage/*")), seconds=60)


@pytest.mark.slow
def test_where_accounts_cannot_be_told_apart_a_password_is_made_printed_and_used(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import stagetune.deployments.peers as peers; peers._TABLES = ()")
    up = Up(tmp_path, {"PYTHONPATH": f"{tmp_path}:{ROOT}"}, proxy="")
    try:
        up.start(write_config(tmp_path))
        password = (tmp_path / "home/service/password").read_text().strip()
        assert f"export PREFECT_API_AUTH_STRING={password}\n" in up.output
        count = partial(httpx.post, f"{up.url}/flow_runs/count", trust_env=False, timeout=120)
        page = httpx.get(up.url.replace("/api", "/stagetune/"), trust_env=False, timeout=120)
        assert count().status_code == page.status_code == 401
        assert "running without it" not in finish(up.stagetune("run", "bars.yaml")).stderr
        assert count(auth=tuple(password.split(":"))).json() == 1
    finally:
        up.stop()


def test_a_second_up_names_the_first(up):
    assert f"already running at {up.url.removesuffix('/api')}" in finish(up.stagetune("up", "bars.yaml"), 2).stderr


def test_a_failed_stage_shows_its_real_cause_and_no_secret(up, two_runs, messages):
    overrides = ["predictor.learning_rate=1e30", "tracking.comet.tags=[]", f"tracking.comet.project={SECRET}"]
    run = up.ended(up.submit(overrides=[*overrides, "tracking.comet.offline_folder=failed"]))
    stage = up.stages(run, last="finetune-predictor")["finetune-predictor"]
    log = up.log(run, containing="Finished in state Failed('finetune-predictor")
    assert (run["state_name"], stage["state_name"]) == ("Failed", "Failed")
    assert re.match(r"finetune-predictor: .*finite.*\nFix: lower predictor.learning_rate", run["state"]["message"])
    assert "finite" in stage["state"]["message"]
    assert "engine/trainer.py" in log  # the worker's own traceback
    assert "tracking.comet.project=***" in run["parameters"]["overrides"]
    assert SECRET not in json.dumps([run, stage, log])
    assert sum(text.startswith("bars: a run failed. finetune-predictor") for text in messages) == 1


@pytest.mark.slow
def test_a_failed_refresh_and_a_config_that_no_longer_loads_are_each_told_once(up, two_runs, messages):
    config, before = up.folder / "bars.yaml", len(messages)
    (up.folder / "status").write_text("3")
    runs = [up.ended(up.submit(overrides=f"notify={up.env['ALERTS']}x")), up.ended(up.submit())]
    (up.folder / "status").write_text("0")
    assert all("exit status 3\n  fetched" in run["state"]["message"] for run in runs)
    assert runs[0]["parameters"]["overrides"] == "notify=***"
    assert "exit status 3" in plan_of(config).runs.newest_first()[0].error

    sound = config.read_text()
    config.write_text(f"{sound}seed: [")
    try:
        up.ended(up.submit())
        eventually(lambda: len(messages) > before + 1)
    finally:
        config.write_text(sound)
    refresh, typo = messages[before:]
    assert ("data.refresh" in refresh, "bars.yaml, line" in typo) == (True, True)


@pytest.mark.parametrize(
    ("override", "cause"),
    [("predictor.step=5", "override predictor.step: unknown key"), ("data.path=broken.csv", "broken.csv, line 3: ")],
)
def test_bad_input_is_one_error_with_its_cause_and_fix(up, override, cause):
    (up.folder / "broken.csv").write_text("date,open,high,low,close\n2024-01-02,1,2,1,2\n2024-01-03,1,2,oops,2\n")
    overrides = json.dumps([override.replace("broken", str(up.folder / "broken"))])
    arguments = ("deployment", "run", "sequential-finetune/default", "--watch", "-p", f"overrides={overrides}")
    watched = up.prefect(*arguments, status=1, env={"COLUMNS": "400"}).stdout
    run = up.ended({"id": re.search(r"UUID: (\S+)", watched)[1]})
    assert re.match(rf"{cause}.*\nFix: .*\n(No version|Version \d) is live", run["state"]["message"])
    for text in (watched, up.log(run, containing="Finished in state")):
        assert (text.count(cause), text.count("Fix: ")) == (1, 1), text
        assert "Traceback" not in text
        assert "\\n" not in text
    assert [cause in line for line in up.errors(run)] == [True]


def test_a_form_requires_what_its_flow_needs_and_an_error_names_its_field(up):
    sweep, replay = (up.call("GET", f"/deployments/name/{flow}/bars") for flow in ("sweep", "walk-forward"))
    assert sweep["parameter_openapi_schema"]["required"] == ["config", "vary"]
    assert replay["parameter_openapi_schema"]["required"] == ["config", "start", "every"]
    body = {"parameters": {"start": "soon", "every": "1w"}}
    run = up.ended(up.call("POST", f"/deployments/{replay['id']}/create_flow_run", body))
    assert run["state"]["message"].startswith("`start`: 'soon' is not a date")


def test_what_was_done_to_a_deployment_in_the_ui_outlives_its_next_registration(up):
    def register(cron):
        spec = DeploymentSpec(name="kept", config="kept.yaml", schedule=cron and {"cron": cron})
        with prefect_settings(PREFECT_API_URL=up.url), get_client(sync_client=True) as client:
            (made := deployment(client, spec)).apply()
        schedules = up.deployment("kept")["schedules"]
        return {it["schedule"]["cron"]: it["active"] for it in schedules}, listing([made])

    first, second, added = (f"0 {hour} 29 2 *" for hour in (1, 2, 3))
    register(None)
    path = f"/deployments/{up.deployment('kept')['id']}"
    up.call("POST", f"{path}/schedules", [{"schedule": {"cron": first, "timezone": "UTC"}}])  # as the last release did
    assert register(first)[0] == {first: True}
    up.call("PATCH", f"{path}/schedules/{up.deployment('kept')['schedules'][0]['id']}", {"active": False})
    up.call("POST", f"{path}/schedules", [{"schedule": {"cron": added}, "parameters": {"force": "all"}}])
    schedules, listed = register(second)
    assert schedules == {second: False, added: True}
    assert f'(paused: cron "{second}", UTC)  (cron "{added}"' in listed

    up.call("POST", f"{path}/pause_deployment")
    schedules, listed = register(None)
    assert (schedules, up.deployment("kept")["schedules"][0]["parameters"]) == ({added: True}, {"force": "all"})
    assert up.deployment("kept")["paused"]
    assert f'(paused: cron "{added}"' in listed

    up.call("POST", f"{path}/resume_deployment")
    with prefect_settings(PREFECT_API_URL=up.url), get_client(sync_client=True) as client:
        pause_until_it_returns(client, client.read_deployment_by_name("sequential-finetune/kept"))
    assert up.deployment("kept")["paused"]
    assert (register(None)[0], up.deployment("kept")["paused"]) == ({added: True}, False)


@pytest.mark.slow
def test_200_submissions_during_a_run_all_succeed_at_the_first_try(up, two_runs):
    run = up.submit(overrides=ENDLESS)
    training(up, run)
    path = f"/deployments/{up.deployment('default')['id']}/create_flow_run"
    later = {"state": {"type": "SCHEDULED", "state_details": {"scheduled_time": "2099-01-01T00:00:00Z"}}}
    with ThreadPoolExecutor(4) as people:
        submitted = list(people.map(lambda _: up.call("POST", path, later)["id"], range(200)))
    assert len(set(submitted)) == 200
    assert up.runs(id={"any_": [run["id"]]})[0]["state_name"] == "Running"
    up.cancel(run)
    assert up.ended(run)["state_name"] == "Cancelled"
    for each in submitted:
        up.call("DELETE", f"/flow_runs/{each}")


@pytest.mark.slow
def test_a_sweep_and_a_replay_are_deployments_that_show_each_runs_tasks(up):
    overrides = ["runtime.store=series", "tracking.comet=null", "tokenizer.steps=0", "predictor.steps=1"]

    def completed(flow, **parameters):
        deployment = up.call("GET", f"/deployments/name/{flow}/bars")
        body = {"parameters": {"overrides": overrides, **parameters}}
        run = up.ended(up.call("POST", f"/deployments/{deployment['id']}/create_flow_run", body))
        assert run["state_name"] == "Completed", run["state"]["message"]
        return run

    sweep = completed("sweep", vary=["predictor.steps=1,2"], parallel=2)
    stages = states(up.stages(sweep, last="winner: prune-checkpoints"))
    assert stages["trial 2: rank"] == stages["winner: validate"] == "Completed"
    assert stages["winner: finetune-predictor"] == "Cached"
    assert len(json.loads(up.artifacts(sweep)["bars-sweep-leaderboard-table"]["data"])) == 2

    replay = completed("walk-forward", start="2024-12-20", every="1mo")
    stages = states(up.stages(replay, last="fold 1: forecast-stretch"))
    assert stages["fold 1: promote"] == stages["fold 1: forecast-stretch"] == "Completed"
    assert "bars-walk-forward-skill-over-time" in up.artifacts(replay)


@pytest.mark.slow
def test_run_finds_up_and_a_new_prefect_home_reruns_nothing(up, two_runs):
    process, run = run_here(up, "--json")
    done = finish(process)
    assert {stages_of(json.loads(done.stdout))[name]["status"] for name in TRAINED} == {"cached"}
    assert "prefect" not in done.stderr.lower()
    assert (up.ended(run)["name"], states(up.stages(run))["validate"]) == ("bars (nothing new)", "Cached")
    assert run["tags"] == ["stagetune"]  # which the heartbeat rule looks for


def saved_steps(up, run, count):
    def found():
        steps = re.findall(r"Stopped, with a checkpoint at step (\d+)", up.log(run))
        return len(steps) == count and list(map(int, steps))

    return eventually(found)


@pytest.mark.slow
def test_however_a_run_is_stopped_no_worker_is_left_and_the_next_resumes(up, two_runs, messages):
    run = up.submit(run_name="quick-test", overrides="\n".join(ENDLESS))
    steps = [training(up, run)]
    up.suspend(run)
    (suspended,) = saved_steps(up, run, 1)
    eventually(lambda: not job_processes(up.folder))
    assert up.runs(id={"any_": [run["id"]]})[0]["state_name"] == "Suspended"
    up.call("POST", f"/flow_runs/{run['id']}/resume")
    resumed = f"Resuming from the checkpoint at step {suspended}."
    eventually(lambda: "/1000000: loss" in up.log(run).partition(resumed)[2])

    up.cancel(run)
    assert (up.ended(run)["name"], up.ended(run)["state_name"]) == ("quick-test", "Cancelled")
    cancelled = saved_steps(up, run, 2)[1]
    bars = up.call("POST", "/artifacts/filter", {"flow_runs": {"id": {"any_": [run["id"]]}}})
    assert [bar["description"] for bar in bars] == ["stopped in finetune-predictor"] * 2
    assert not job_processes(up.folder)
    assert states(up.stages(run, last="finetune-predictor"))["finetune-predictor"] == "Cancelled"
    up.log(run, containing="Finished in state Cancelled")
    assert up.errors(run) == []

    process, run = run_here(up, *ENDLESS)
    steps.append(training(up, run))
    process.terminate()
    assert finish(process, 143).stderr.startswith("Stopped.")
    assert not job_processes(up.folder)
    assert up.ended(run)["state_name"] == "Cancelled"

    run = up.submit(overrides=ENDLESS)
    steps.append(training(up, run))
    children = psutil.Process(up.process.pid).children(recursive=True)
    next(child for child in children if "prefect.engine" in child.cmdline()).kill()
    assert up.ended(run)["state_name"] == "Crashed"
    assert states(up.stages(run, last="finetune-predictor"))["finetune-predictor"] == "Crashed"
    eventually(lambda: not job_processes(up.folder))
    eventually(lambda: any("a run failed" in text and "-9" in text for text in messages))
    assert steps[0] < suspended < cancelled == steps[1] < steps[2]


@pytest.mark.parametrize("how", ["ctrl-c", pytest.param("the cancel button", marks=pytest.mark.slow)])
def test_a_run_in_a_terminal_is_cancelled_by(up, two_runs, how):
    process, run = run_here(up, *ENDLESS)
    training(up, run)
    process.send_signal(signal.SIGINT) if how == "ctrl-c" else up.cancel(run)
    assert finish(process, 130).stderr.startswith("Stopped.")
    assert not job_processes(up.folder)
    assert up.ended(run)["state_name"] == "Cancelled"


@pytest.mark.slow
def test_only_a_run_whose_heartbeat_has_stopped_turns_crashed(up, two_runs):
    path, since = f"/deployments/{up.deployment('bars')['id']}/schedules", datetime.now(UTC)
    soon = {"interval": 86400, "anchor_date": (since + timedelta(seconds=70)).isoformat()}
    (schedule,) = up.call("POST", path, [{"schedule": soon}])
    eventually(lambda: up.runs(start_time={"after_": since.isoformat()}, state={"type": {"any_": ["COMPLETED"]}}))
    up.call("DELETE", f"{path}/{schedule['id']}")

    alive = up.submit(overrides=ENDLESS)
    training(up, alive)
    process, dead = run_here(up, *ENDLESS)
    up.log(dead, containing="Another run is working on finetune-predictor")
    eventually(lambda: len(up.events("prefect.flow-run.heartbeat", dead)) >= 2)
    process.kill()
    finish(process, -signal.SIGKILL)
    assert "No sign of life" in up.ended(dead)["state"]["message"]
    up.cancel(alive)
    assert up.ended(alive)["state_name"] == "Cancelled"
    assert up.events("prefect.automation.action.failed") == []  # as it would on the scheduled run, which completed


@pytest.mark.slow
def test_up_recovers_from_kill_9(up, two_runs):
    run = up.submit(overrides=ENDLESS)
    training(up, run)
    up.process.kill()
    up.start(up.folder / "bars.yaml")
    eventually(lambda: not job_processes(up.folder))
    assert up.ended(run)["state_name"] == "Crashed"
    assert up.ended(up.submit())["state_name"] == "Completed"  # the dead run has given its turn up


@pytest.mark.slow
def test_a_process_worker_runs_what_deploy_and_prefect_yaml_register(up, two_runs):
    from prefect.workers.process import ProcessWorker

    schedule = {"cron": "0 6 29 2 *", "timezone": "Asia/Shanghai"}
    config = write_config(up.folder, "team.yaml", schedule=schedule, tracking={})
    refused = command("deploy", config, "--pool=gpus", program=REAL, env=up.terminal, status=2)
    assert "prefect work-pool create gpus --type process" in refused.stderr

    pool = {"name": "gpus", "type": "process", "base_job_template": ProcessWorker.get_default_base_job_template()}
    up.call("POST", "/work_pools/", pool)
    command("deploy", config, "--pool=gpus", program=REAL, env=up.terminal)
    assert schedule.items() <= up.deployment("team")["schedules"][0]["schedule"].items()

    # Under another name, since this server's `default` is up's own.
    project = yaml.safe_load((ROOT / "prefect.yaml").read_text())
    project["deployments"][0]["name"] = "from-yaml"
    (up.folder / "prefect.yaml").write_text(yaml.safe_dump(project))
    arguments = ("--no-prompt", "deploy", "--name=from-yaml", "--pool=gpus")
    up.prefect(*arguments, env={"STAGETUNE_CONFIG": str(config)}, cwd=up.folder)
    for key in ("entrypoint", "parameters", "job_variables", "tags", "description", "parameter_openapi_schema"):
        assert up.deployment("from-yaml")[key] == up.deployment("team")[key]

    runs = [up.submit("team"), up.submit("from-yaml")]
    up.prefect("worker", "start", "--pool=gpus", "--type=process", "--run-once", "--install-policy=never", env=up.env)
    for run in map(up.ended, runs):
        assert (run["name"], run["state_name"], run["work_pool_name"]) in {
            (name, "Completed", "gpus") for name in ("team", "team (nothing new)")
        }
        assert states(up.stages(run))["finetune-predictor"] == "Cached"


@pytest.mark.slow
def test_served_with_no_pool_a_run_outlives_the_loss_of_its_lease(up, two_runs):
    config = write_config(up.folder, "served.yaml", tracking={})
    with served(up, config) as said:
        run = up.submit("served", overrides=ENDLESS)
        training(up, run)
        lease = up.runs(id={"any_": [run["id"]]})[0]["state"]["state_details"]["deployment_concurrency_lease_id"]
        up.call("POST", "/v2/concurrency_limits/decrement-with-lease", {"lease_id": lease})
        assert goes_on_without_its_lease(up.folder)
    assert up.ended(run)["state_name"] == "Cancelled"
    assert not job_processes(up.folder)
    assert "served: Running" in said.read_text()
    assert not up.deployment("bars")["paused"]  # which is someone else's


@pytest.fixture(scope="module")
def restarted(up, two_runs):
    """Ctrl-C with one run of a deployment and one in a terminal going, then `up` with a password and a schedule."""
    run = up.submit(overrides=ENDLESS)
    training(up, run)
    bystander = up.stagetune("run", "bars.yaml", "--force=validate", "tracking.comet=null", "--json")
    wait_until(lambda: any(job.ppid() == bystander.pid for job in job_processes(up.folder)), 400)
    bystander.send_signal(signal.SIGSTOP)
    children = psutil.Process(up.process.pid).children(recursive=True)
    try:
        up.stop()
        up.leave_its_port()  # the bystander needs a minute to give its server up, and the next one need not wait
    finally:
        bystander.send_signal(signal.SIGCONT)
    left = [child for child in children if child.is_running() and child.status() != psutil.STATUS_ZOMBIE]
    seen = SimpleNamespace(run=run, left=left, status=up.process.returncode, said=up.output, bystander=bystander)

    # A sixth field counts seconds. These ticks come faster than a run ends, so there is always a backlog.
    schedule = {"cron": f"* * * * * */{TICK.seconds}"}
    config = write_config(up.folder, "weekly.yaml", schedule=schedule, warm_start=True, tracking={})
    up.start(config, password=f"admin:{SECRET}")
    yield seen
    bystander.kill()


def test_ctrl_c_stops_everything_and_a_restart_keeps_the_history(up, two_runs, restarted):
    assert (restarted.status, restarted.left) == (0, [])
    assert "Traceback" not in restarted.said
    assert [up.ended(run)["state_name"] for run in (two_runs[0], restarted.run)] == ["Completed", "Cancelled"]
    assert up.deployment("bars")["paused"]


def test_a_password_is_asked_for_and_not_shown(up, restarted):
    assert httpx.post(f"{up.url}/flow_runs/count", trust_env=False, timeout=120).status_code == 401
    page = partial(httpx.get, up.url.replace("/api", "/stagetune/weekly"), trust_env=False, timeout=120)
    assert (page().status_code, page(auth=("admin", SECRET)).status_code) == (401, 200)
    assert SECRET not in up.output


def append_bars(file, count):
    """In one step, since a tick may look at any time."""
    old = pd.read_csv(file, parse_dates=["timestamp"])
    times = pd.bdate_range(old["timestamp"].iloc[-1], periods=count + 1)[1:]
    longer = file.parent.parent / "longer.csv"
    pd.concat([old, bars_around(old["close"].to_numpy()[::-1][:count], times)]).to_csv(longer, index=False)
    longer.replace(file)


@pytest.mark.slow
def test_a_schedule_trains_a_challenger_once_for_new_bars(up, restarted):
    deployment = up.deployment("weekly")
    assert up.deployment("default")["schedules"] == []

    def ticks(*names, **conditions):
        return up.runs(deployment_id={"any_": [deployment["id"]]}, state={"name": {"any_": names}}, **conditions)

    def is_held_up():
        now = datetime.now(UTC)
        return any(now - datetime.fromisoformat(run["start_time"]) > 3 * TICK for run in ticks("Running"))

    first = eventually(lambda: ticks("Completed"))[0]
    assert first["auto_scheduled"]
    assert first["state"]["message"] == "version 1 promoted. Version 1 is live."
    assert "The data is stale" in up.log(first, containing="Finished in state Completed('version 1")

    with FileLock(up.folder / ".stagetune/cache/names/weekly/parsed-bars.lock"):
        append_bars(up.folder / "data/AAA.csv", 30)
        eventually(is_held_up)  # or a quick machine would train before ticks pile up

    def from_the_challenger_on():
        done = sorted(ticks("Completed"), key=lambda run: run["start_time"])
        later = [run for run in done if "version 2" in run["state"]["message"]]
        return len(later) >= 2 and later

    challenger, following = eventually(from_the_challenger_on, seconds=900)[:2]
    up.call("POST", f"/deployments/{deployment['id']}/pause_deployment")

    log = up.log(challenger, containing="Finished in state Completed('version 2")
    assert "Continuing from version 1." in log
    assert "the champion it met (version 1)" in log
    assert {states(up.stages(challenger))[name] for name in [*TRAINED, "validate-champion"]} == {"Completed"}
    assert "Version 1 (the champion it met)" in json.loads(up.artifacts(challenger)["weekly-comparison"]["data"])[0]
    assert {states(up.stages(following))[name] for name in TRAINED} == {"Cached"}
    assert up.artifacts(following).keys() == {"weekly-progress"}
    assert (challenger["name"], following["name"]) == ("weekly", "weekly (nothing new)")

    assert following["start_time"] >= challenger["end_time"]
    during = {"after_": challenger["start_time"], "before_": challenger["end_time"]}
    assert len(ticks("Superseded", expected_start_time=during)) >= 2
    assert len(ticks("Completed", "Running", "Late", "Scheduled", expected_start_time=during)) <= 1
    assert ticks("Failed", "Crashed") == []


def test_a_run_outlives_its_server(restarted):
    alone = finish(restarted.bystander)
    document = json.loads(alone.stdout)
    assert stages_of(document)["validate"]["status"] == "ran"
    assert "did not get the end of this run" in document["warnings"][-1]
    assert not re.search("Traceback|Error", alone.stderr)
