"""The pages, against stores that real runs have filled."""

import html
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from starlette.testclient import TestClient

import stagetune
from stagetune.deployments.pages.app import pages_app
from stagetune.flows.forecast import pipeline as forecast
from stagetune.tasks.runtime.drivers.forecast import LiveForecast
from stagetune.training.base.errors import StagetuneError
from stagetune.training.config.overrides import parse_overrides
from stagetune.training.report.archive import Archive
from stagetune.training.report.layout import Page
from tests.forecasting.case import CASE
from tests.forecasting.made_up import walk, write_data
from tests.support.browser import browser_page, needs_chromium
from tests.support.facts import tells
from tests.support.paths import ROOT
from tests.support.runs import Recorder, flip_a_byte, interrupted_at, plan_of, run_inline, stage
from tests.support.toy import write_toy

pytestmark = pytest.mark.xdist_group("pages")

TAG = "<script>alert(1)</script>"


def site(*configs, password=None):
    return TestClient(pages_app({c.stem: str(c) for c in configs}, configs[0].parent / "page-cache", password))


def words(response, section=None, status=200):
    assert response.status_code == status, response.text
    markup = response.text.partition("<body>")[2]
    if section:
        markup = re.search(rf'id="{section}">(.*?)(<section class="card|$)', markup, re.DOTALL)[1]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def stored(config):
    store = config.parent / ".stagetune"
    return {path: path.stat().st_mtime_ns for path in [store, *store.rglob("*")]}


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
    assert 'http-equiv="refresh"' in seen[0].text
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
    assert "<script" not in page.text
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
    assert "did you mean seed" in words(pages.get("/stagetune/broken"), status=500)
    assert not toy.with_name(".stagetune").exists()


@pytest.fixture(scope="module")
def forecasting(tmp_path_factory):
    """Two ticks, the first of which can be scored."""
    config = CASE.write(tmp_path_factory.mktemp("forecasts"))
    run_inline(config, "runtime.micro_batch=8")
    for rows in (300, 305):
        write_data(config.parent, {"AAA": walk(305, seed=1)[:rows], "BBB": walk(305, seed=2)[:rows]})
        LiveForecast(config).execute(forecast)
    return config


@pytest.mark.charts
def test_the_live_forecast_and_its_record_agree_with_score(forecasting):
    document, pages = stagetune.score(forecasting), site(forecasting)
    newest = pd.read_csv(forecasting.parent / "data/AAA.csv").iloc[-1]
    write_data(forecasting.parent, {"CCC": walk(50, seed=3)})  # which no run has parsed
    before = stored(forecasting)

    page = pages.get("/stagetune/bars")
    assert tells(words(page, "forecast"), "version 1", f"bar of {newest.timestamp}")
    assert f"{newest.close:,.6g}" in words(page, "forecast")
    assert "Scored 2 Pending 2" in words(page, "record")
    for shown in (words(page, "record"), words(pages.get("/stagetune/bars/record"))):
        assert document["verdict"][0] in shown
    assert f"{-plan_of(forecasting).champion.versus_baseline.change + 0.0:+.1%}" in words(page, "live")
    assert stored(forecasting) == before

    (broken := forecasting.parent / "data/CCC.csv").write_text("date,open,high,low,close\n2024-01-03,1,2,oops,2\n")
    assert re.search(r"Version 1 is live.* CCC.csv", words(pages.get("/stagetune/bars")))
    broken.unlink()


MEASURES = """() => ({
    beyond: [...document.querySelectorAll("html, td, .scroll:has(table)")]
        .filter(e => e.scrollWidth > e.clientWidth + 1),
    labels: [...document.querySelectorAll(".plot img")].map(e => 15 * e.getBoundingClientRect().width / e.naturalWidth),
})"""


@needs_chromium
@pytest.mark.charts
def test_on_a_phone_no_table_is_cut_and_plot_labels_are_ten_pixels_high(forecasting):
    with browser_page() as page:
        page.set_viewport_size({"width": 390, "height": 800})
        for path in ("bars", "bars/versions/1"):
            page.set_content(site(forecasting).get(f"/stagetune/{path}").text)
            found = page.evaluate(MEASURES)
            assert found["beyond"] == []
            assert min(found["labels"]) > 9.9


def test_a_store_of_the_first_release_has_its_pages(tmp_path):
    shutil.unpack_archive(ROOT / "tests/compatibility/format-1.zip", tmp_path)
    configs = {plan_of(file).config.name: str(file) for file in tmp_path.glob("*/*.yaml")}
    pages = TestClient(pages_app(configs, tmp_path / "page-cache", None))
    assert len(configs) == 4
    for name in configs:
        page = pages.get(f"/stagetune/{name}")
        assert re.search(r"Version \d is live.* The latest run completed .* finetune-predictor done", words(page))
    assert "Version 2 is live." in words(pages.get("/stagetune/bars/versions/2"))
