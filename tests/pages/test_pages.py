"""The pages, against stores that real runs have filled."""

import base64
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect
from starlette.testclient import TestClient

from stagetune.deployments.pages.app import pages_app
from stagetune.flows import SWEEP, body_of
from stagetune.tasks.runtime.drivers.sweep import Sweep
from stagetune.training.base.errors import StagetuneError
from stagetune.training.config.overrides import parse_overrides
from stagetune.training.pipeline.panel import Panel, Table
from stagetune.training.report.archive import Archive
from stagetune.training.report.layout import Page
from tests.pages.support import serving, site, stored, words
from tests.support.browser import browser_page, needs_chromium
from tests.support.facts import tells
from tests.support.paths import ROOT
from tests.support.runs import Recorder, flip_a_byte, interrupted_at, launch_inline, plan_of, run_inline, stage
from tests.support.toy import write_toy

pytestmark = pytest.mark.xdist_group("pages")

TAG = "<script>alert(1)</script>"


@pytest.fixture(scope="module")
def three_versions(tmp_path_factory):
    config = write_toy(tmp_path_factory.mktemp("pages"))
    return config, [run_inline(config, f"predictor.steps={steps}") for steps in (10, 100, 2)]


@pytest.fixture
def config(three_versions, tmp_path):
    shutil.copytree(three_versions[0].parent, tmp_path, dirs_exist_ok=True)
    return tmp_path / "toy.yaml"


def test_a_version_keeps_its_report_for_as_long_as_it_is_retained(three_versions, config):
    assert all(Path(result.report).exists() for result in three_versions[1])
    run_inline(config, "predictor.steps=3", "retention.models=1")
    pages = site(config)
    assert [pages.get(f"/stagetune/toy/versions/{n}").status_code for n in (1, 2, 3, 4)] == [200, 200, 404, 200]
    assert len(list(config.parent.glob(".stagetune/artifacts/report/*"))) == 3
    assert "Version 3 retired" in words(pages.get("/stagetune/toy"), "versions")


def test_the_page_and_every_report_name_the_champion_of_today(config):
    pages = site(config)
    versions = words(pages.get("/stagetune/toy"), "versions")
    assert re.search(
        r"Version 3 not promoted .* did not beat version 2 Version 2 champion .* replaced version 1", versions
    )
    assert "Metric Version 3 Version 2 (the champion it met)" in words(pages.get("/stagetune/toy/versions/3"))

    plan_of(config).registry.roll_back()
    for path in ("/", "/toy", "/toy/versions/2"):
        assert "Version 1 is live." in words(pages.get(f"/stagetune{path}"))
    assert "Version 2 rolled back" in words(pages.get("/stagetune/toy"), "versions")


def test_a_promotion_by_hand_is_called_that(config):
    plan_of(config).registry.promote(3)
    page = site(config).get("/stagetune/toy")
    assert tells(words(page, "live"), "Version 3", "by hand")
    assert tells(words(page, "versions"), "Version 3 champion", "promoted by hand", "Version 2")


@needs_chromium
def test_an_update_leaves_open_what_is_being_read(config):
    run_inline(config, "predictor.steps=7", "predictor.batch_size=5", "seed=3", "predictor.learning_rate=0.02")
    with serving(config) as address, browser_page() as page:
        page.clock.install()
        page.goto(f"{address}toy")
        page.get_by_text("Every change").click()
        run_inline(config, "predictor.steps=8", "predictor.batch_size=6", "seed=4", "predictor.learning_rate=0.03")
        plan_of(config).registry.promote(3)
        page.clock.fast_forward(61_000)
        expect(page.locator("#live h2")).to_have_text("Version 3 is live.")
        expect(page.locator("#run details").get_by_text("seed: 3 -> 4")).to_be_visible()


def test_sweeps_can_be_told_apart_and_lead_to_their_winners_report(config):
    for vary in ("predictor.steps=3,4", "seed=5,6"):
        Sweep(config, ["predictor.steps=3"], [vary], launcher=launch_inline).execute(body_of(SWEEP))
    pages = site(config)
    page = pages.get("/stagetune/toy")
    assert tells(words(page, "reports"), "version 5", "seed: 5, 6", "version 4", "predictor.steps: 3, 4")
    report = pages.get(re.search(r'href="(/stagetune/toy/reports/.*?)"', page.text)[1])
    link = report.url.join(re.search(r'<a id="version" href="(.*?)"', report.text)[1])
    assert "toy, version 5" in words(pages.get(link))


def test_a_table_in_a_report_downloads_as_text_that_no_spreadsheet_runs():
    table = Table(["Symbol", "Skill"], [["=1+1", "-2.5%"], ["贵州,茅台", "-"]])
    link = re.search(r'data:text/csv;base64,(.*?)"', Page("", "", panels=[Panel("", table=table)]).html())[1]
    assert base64.b64decode(link).decode() == '\ufeffSymbol,Skill\r\n\'=1+1,-2.5%\r\n"贵州,茅台",\r\n'


def test_a_run_shows_while_it_trains_and_when_it_has_stopped_or_failed(config):
    pages, seen = site(config), []

    def look(stage, event):
        if event["kind"] == "step" and not seen:
            seen.append(pages.get("/stagetune/toy"))

    run_inline(config, "predictor.steps=4", observers=[Recorder(look)])
    assert re.search(
        r"The current run .* cache-data cached .* finetune-predictor running predictor.steps: 2 -> 4 validate to come",
        words(seen[0], "run"),
    )
    assert 'data-every="10"' in seen[0].text
    assert re.match(r"The latest run completed .* promote ran", words(pages.get("/stagetune/toy"), "run"))

    interrupted_at(2, config, "predictor.steps=5")
    stopped = words(pages.get("/stagetune/toy"), "run")
    assert re.match(r"The latest run stopped .* finetune-predictor stopped .* validate not reached", stopped)

    with pytest.raises(StagetuneError):
        run_inline(config, "predictor.steps=100", "predictor.learning_rate=1e30")
    assert re.match(r"The latest run failed .* Fix: lower", words(pages.get("/stagetune/toy"), "run"))


def test_a_reason_that_is_cut_short_can_be_read_in_full(config):
    box = "predictor.steps=7\r\npredictor.batch_size=5\n\nseed=3\npredictor.learning_rate=0.02\n"
    outcome = stage(run_inline(config, box), "finetune-predictor")
    assert outcome.reason.endswith("and 1 more")
    assert {change.partition(":")[0] for change in outcome.changes} == parse_overrides(box).keys()
    assert " ".join(outcome.changes) in words(site(config).get("/stagetune/toy"), "run")


@pytest.mark.parametrize("value", ["two\nlines", '"x\\n\n y=1"'])
def test_a_value_of_several_lines_stays_one_override(value):
    assert parse_overrides(f"data.prompt={value}").keys() == {"data.prompt"}


def test_only_the_stores_own_reports_are_served_and_nothing_is_written(config):
    kept = Archive(plan_of(config).store.storage, "toy").keep("sweep", 1, Page(TAG, TAG), {"trials.json": b"{}"})
    for report in config.parent.glob(".stagetune/artifacts/report/*/*/report.html"):
        if b"toy, version 1" in report.read_bytes():
            flip_a_byte(report)
    pages, before = site(config), stored(config)

    page = pages.get("/stagetune/toy")
    assert f"{TAG} {TAG} sweep" in words(page, "reports")
    assert TAG not in page.text
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert f'href="/stagetune/toy/reports/{kept.name}"' in page.text
    assert TAG in words(pages.get(f"/stagetune/toy/reports/{kept.name}"))
    assert "missing or damaged" in words(pages.get("/stagetune/toy/versions/1"), status=500)
    for path in ("other", "toy/versions/9", "toy/record", "toy/reports/%2e%2e", f"toy/reports/{kept.name}/trials.json"):
        assert pages.get(f"/stagetune/{path}").status_code == 404
    assert "<img" not in pages.get("/stagetune/<img src=x>").text
    assert pages.post("/stagetune/toy").status_code == 405
    assert stored(config) == before


def test_a_reports_links_lead_to_its_files(config):
    page = Page("A back-test", "", files={"equity.csv": "the returns"})
    kept = Archive(plan_of(config).store.storage, "toy").keep("backtest", 1, page, {"equity.csv": b"a,b"})
    report = site(config).get(f"/stagetune/toy/reports/{kept.name}")
    link = report.url.join(re.search(r'<a download href="(.*?)"', report.text)[1])
    assert site(config).get(link).content == b"a,b"
    assert site(config, password="owner:secret").get(link).status_code == 401


def test_every_page_wants_the_password(three_versions):
    pages = site(three_versions[0], password="me:secret")
    for path in ("/stagetune/", "/stagetune/toy", "/stagetune/toy/versions/2"):
        refused = [pages.get(path), pages.get(path, auth=("me", "other"))]
        assert [(each.status_code, "Version" in each.text) for each in refused] == [(401, False)] * 2
        assert pages.get(path, auth=("me", "secret")).status_code == 200


def test_a_config_that_has_not_run_or_is_broken_says_so(toy):
    (broken := toy.with_name("broken.yaml")).write_text(toy.read_text() + "sead: 1\n")
    pages = site(toy, broken)
    assert re.search(r"toy No version is live.* broken .* unknown key Fix: ", words(pages.get("/stagetune/")))
    assert "Start a run" in words(pages.get("/stagetune/toy"))
    assert tells(words(pages.get("/stagetune/broken"), status=422), "config needs", "sead", "did you mean seed")
    assert not toy.with_name(".stagetune").exists()


def test_a_store_of_the_first_release_has_its_pages(tmp_path):
    shutil.unpack_archive(ROOT / "tests/compatibility/format-1.zip", tmp_path)
    configs = {plan_of(file).config.name: str(file) for file in tmp_path.glob("*/*.yaml")}
    pages = TestClient(pages_app(configs, tmp_path / "page-cache", None))
    assert len(configs) == 4
    for name in configs:
        page = pages.get(f"/stagetune/{name}")
        assert re.search(r"Version \d is live.* The latest run completed .* finetune-predictor done", words(page))
    assert "Version 2 is live." in words(pages.get("/stagetune/bars/versions/2"))
