"""The pages of a forecasting config: 88 symbols, two versions, and bars up to today."""

import io
import re
import shutil
import threading
from urllib.parse import quote

import numpy as np
import pandas as pd
import pytest
import yaml
from playwright.sync_api import expect

import stagetune
from stagetune.deployments.pages import symbols as symbol_pages
from stagetune.training.forecasting.commands.live.latest import Latest
from stagetune.training.forecasting.commands.score import track
from tests.forecasting.live.schedule import ledger_of, tick
from tests.forecasting.made_up import bars_around, stacked, write_config
from tests.pages.support import serving, site, stored, words
from tests.support.browser import browser_page, needs_chromium
from tests.support.charts import blank_charts
from tests.support.facts import tells
from tests.support.runs import plan_of, run_inline
from tests.support.s3 import s3_server

ODD = ["BTC/USDT", "BRK.B", "..", "<img src=x onerror=alert(1)>", "=SUM(A1)", "贵州茅台", "a b?c#d%&e", "x/../y.csv"]
SYMBOLS = [*ODD, *(f"S{number:02}" for number in range(88 - len(ODD)))]
DAYS = pd.date_range(end=pd.Timestamp.now().normalize(), periods=160)
WALKS = 100 * np.exp(np.random.default_rng(0).normal(0, 0.01, (len(SYMBOLS), len(DAYS))).cumsum(1))
BARS = stacked({symbol: bars_around(WALKS[place], DAYS, place) for place, symbol in enumerate(SYMBOLS)})


def arrive(config, days_ago, bars=BARS):
    (config.parent / "data").mkdir(exist_ok=True)
    bars[bars.timestamp <= DAYS[-1 - days_ago]].to_parquet(config.parent / "data/bars.parquet")


def write(folder, **sections):
    data = {"lookback": 12, "horizon": 2, "split": {"validation": 0.15, "test": 0.15}}
    return write_config(folder, data=data, predictor={"init": "none"}, validate={"origins": 200}, **sections)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Version 1 forecast from 4 days ago, which can be scored, and version 2 from yesterday."""
    config = write(tmp_path_factory.mktemp("symbols"))
    arrive(config, 4)
    run_inline(config)
    tick(config)
    arrive(config, 1)
    with blank_charts():
        run_inline(config, "promote.enabled=false")
    plan_of(config).registry.promote(2)
    tick(config)
    return config


@pytest.fixture
def config(recorded, tmp_path):
    shutil.copytree(recorded.parent, tmp_path, dirs_exist_ok=True)
    return tmp_path / "bars.yaml"


MEASURES = """() => ({
    beyond: [...document.querySelectorAll("html, td, .plot, .scroll:has(table)")]
        .filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.outerHTML.slice(0, 80)),
    labels: [...document.querySelectorAll(".plot img")].map(e => 15 * e.getBoundingClientRect().width / e.naturalWidth),
})"""


@needs_chromium
@pytest.mark.charts
def test_in_a_browser_one_symbol_is_found_and_a_failure_a_rollback_and_a_dead_feed_are_plain(config):
    forecast = stagetune.load(config).predict(pd.read_parquet(config.parent / "data/bars.parquet"))
    median = forecast[forecast.symbol == "BTC/USDT"].close_q50.iloc[-1]
    [group] = [it for it in stagetune.score(config, by="symbol")["groups"] if it["symbol"] == "BTC/USDT"]

    with serving(config) as address, browser_page() as page:
        rows, alarms, errors = page.locator(".symbols tbody tr"), page.locator("#alarms"), []
        page.on("console", lambda message: errors.append(message.text))  # it would tell of anything refused
        page.goto(address)
        page.get_by_role("link", name="bars").click()
        expect(rows).to_have_count(88)
        expect(alarms).to_have_text("")
        expect(page.locator("#forecast header")).to_contain_text("88 current")
        expect(page.locator("#record")).to_contain_text("No forecast of version 2 has been scored")
        expect(page.locator("#record tr", has_text="Version 1 (not live)")).to_contain_text("88")

        page.get_by_role("link", name="Last close").click()
        expect(rows.first).to_contain_text(SYMBOLS[WALKS[:, -2].argmin()])
        page.get_by_role("searchbox").fill("btc/")
        expect(rows).to_have_count(1)
        rows.get_by_role("link").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("BTC/USDT")
        expect(page.locator("#forecast .plot img")).to_have_count(3)
        expect(page.locator("#forecast tbody tr").last).to_contain_text(f"{median:,.6g}")
        expect(page.locator("#record tbody tr").first).to_contain_text(f"{group['skill']:+.1%}")
        with page.expect_download() as download:
            page.locator("#forecast").get_by_role("link", name="Download CSV").click()
        assert pd.read_csv(download.value.path())["Median"].iloc[-1] == pytest.approx(median, rel=1e-5)

        plan_of(config).registry.roll_back()
        page.reload()
        expect(page.locator("#forecast")).to_contain_text(
            re.compile(r"version 2.*rolled back.*Version 1 is live", re.S)
        )

        page.set_viewport_size({"width": 390, "height": 800})
        for path in ("bars/symbols/BTC%2FUSDT", "bars/versions/1", "bars"):
            page.goto(address + path)
            found = page.evaluate(MEASURES)
            assert found["beyond"] == []
            assert min(found["labels"]) > 9.9
        expect(page.locator("#live")).to_contain_text("Version 2 was rolled back")
        expect(page.locator("#forecast header")).to_contain_text("88 by a rolled-back version")
        page.get_by_role("link", name="..", exact=True).click()
        expect(page.get_by_role("heading", level=1)).to_have_text("..")

        arrive(config, 40)
        page.goto(f"{address}bars")
        expect(alarms).to_contain_text(re.compile(rf"stale.*{DAYS[-41].date()}"))

        shutil.rmtree(config.parent / "data")
        with pytest.raises(stagetune.InputError):
            stagetune.run(config)
        for path in ("", "bars"):
            page.goto(address + path)
            expect(page.locator(".worse").first).to_contain_text(re.compile("run failed.*/data", re.S))
            expect(page.locator(".tag.completed")).to_have_count(0)
        assert errors == []


def test_every_symbol_has_its_page_and_its_rows_in_the_files(recorded):
    pages, before = site(recorded), stored(recorded)
    listing = pages.get("/stagetune/bars").text
    assert "<img src=x" not in listing
    for symbol in ODD:
        assert f'href="{(path := symbol_pages.symbol_path("bars", symbol))}"' in listing
        assert f"← bars {symbol} Its newest forecast current" in words(pages.get(path))
    assert pages.get("/stagetune/bars/symbols/BTC/USDT").status_code == 200
    assert pages.get("/stagetune/bars/symbols/other").status_code == 404

    made = stagetune.load(recorded).predict(pd.read_parquet(recorded.parent / "data/bars.parquet"))
    made = made.sort_values(["symbol", "step"], ignore_index=True)
    rows, file = pages.get("/stagetune/bars/forecast.json"), pages.get("/stagetune/bars/forecast.csv")
    assert rows.headers["Stagetune-States"] == "current=88"
    table = pd.DataFrame(rows.json()).astype(made.dtypes)
    pd.testing.assert_frame_equal(table, made)
    for name in ("forecast", "symbols"):
        cells = set(pd.read_csv(io.BytesIO(pages.get(f"/stagetune/bars/{name}.csv").content)).symbol)
        assert cells == {*SYMBOLS, "'=SUM(A1)"} - {"=SUM(A1)"}
    assert pd.read_csv(io.BytesIO(file.content)).close_q95.tolist() == pytest.approx(made.close_q95.tolist())
    past = pd.read_csv(io.BytesIO(pages.get(f"/stagetune/bars/record.csv?symbol={quote(ODD[6])}").content))
    assert past.status.tolist() == ["scored", "pending"]
    assert past.outcome[0] == pytest.approx(WALKS[6, -3], abs=1e-4)
    assert stored(recorded) == before

    guarded = site(recorded, password="me:secret")
    for path in ("forecast.json", "forecast.csv", "symbols.csv", "record.csv?symbol=S01", "symbols/S01"):
        assert guarded.get(f"/stagetune/bars/{path}").status_code == 401


def test_a_long_table_comes_in_pages(recorded, monkeypatch):
    monkeypatch.setattr(symbol_pages, "PAGE_ROWS", 30)
    pages = site(recorded)

    def listed(query):
        return re.findall(r'/symbols/(S\d+)"', pages.get(f"/stagetune/bars?{query}").text)

    assert listed("q=s0&sort=-symbol") == [f"S{number:02}" for number in range(9, -1, -1)]
    assert listed("page=2")[0] == "S25"
    assert listed("page=99&sort=x") == listed("page=3") != listed("page=x") == listed("")


def test_a_forecast_falls_behind_and_expires_and_follows_restated_prices(config):
    later = BARS[BARS.timestamp == DAYS[-1]].assign(timestamp=DAYS[-1] + pd.Timedelta(days=1))
    bars = pd.concat([BARS[(BARS.symbol != "S00") | (BARS.timestamp < DAYS[-1])], later[later.symbol == "S01"]])
    bars.loc[bars.symbol == "S02", ["open", "high", "low", "close"]] /= 2
    pd.concat([bars, BARS[BARS.symbol == "S03"].assign(symbol="NEW")]).to_parquet(config.parent / "data/bars.parquet")
    pages = site(config)
    table = pd.read_csv(io.BytesIO(pages.get("/stagetune/bars/symbols.csv").content), index_col="symbol")
    assert table.state[["S00", "S01", "S02", "NEW"]].tolist() == ["current", "expired", "behind", "no forecast"]
    assert table.change_since["S02"] == pytest.approx(WALKS[10, -1] / WALKS[10, -2] - 1, abs=1e-5)
    restated = words(pages.get("/stagetune/bars/symbols/S02"), "forecast")
    assert f"{WALKS[10, -1]:,.4f}"[:6] in restated and "factor of 0.5." in restated
    assert "restated" not in words(pages.get("/stagetune/bars/symbols/S01"))
    assert "None is recorded" in words(pages.get("/stagetune/bars/symbols/NEW"))
    assert "1 of 89" in words(pages.get("/stagetune/bars?q=expired"), "forecast")


def test_a_fan_has_the_history_that_was_forecast_from(config):
    bars = BARS.copy()
    bars.loc[(bars.symbol == "S02") & (bars.timestamp < DAYS[-15]), ["open", "high", "low", "close"]] *= 4
    arrive(config, 0, bars)
    (close, span, _), scale = Latest.of(plan_of(config), ledger_of(config)).fans("S02")
    assert close.history + close.outcome == pytest.approx(WALKS[10, -31:], rel=0.02)
    assert (max(span.history) < 0.1, scale) == (True, pytest.approx(1))


def test_a_forecast_that_is_too_old_to_be_looked_up_keeps_its_record(config, monkeypatch):
    monkeypatch.setattr(track, "_MOST_NEWEST_ROWS", 0)
    pages = site(config)
    assert tells(words(pages.get("/stagetune/bars/symbols/S01")), "expired", "Its record", "pending", "scored")


def test_the_live_card_tells_of_a_model_past_its_age_and_of_no_network(config):
    config.write_text(yaml.safe_dump(yaml.safe_load(config.read_text()) | {"promote": {"max_age": "7d"}}))
    for path in ("", "bars"):
        assert tells(words(site(config).get(f"/stagetune/{path}")), "promote.max_age", "7d", "Close", "No network")


def test_the_forecast_is_served_while_the_record_is_scored_and_when_the_bars_are_gone(config, monkeypatch):
    may_go_on, work = threading.Event(), Latest.of
    monkeypatch.setattr(Latest, "of", lambda *given: may_go_on.wait() and work(*given))
    pages = site(config, patience=0)
    page = pages.get("/stagetune/bars")
    assert tells(words(page, "forecast"), "88 current", "being read")
    may_go_on.set()
    rows = pages.get("/stagetune/bars/forecast.json").json()
    assert "88 scored" in words(pages.get("/stagetune/bars"), "record")

    (config.parent / "data/CCC.csv").write_text("date,open,high,low,close\n2024-01-03,1,2,oops,2\n")
    assert pages.get("/stagetune/bars/forecast.json").json() == rows
    assert tells(words(pages.get("/stagetune/bars")), "CCC.csv", "Version 2 is live")
    shutil.rmtree(config.parent / "data")
    assert pages.get("/stagetune/bars/forecast.json").json() == rows
    assert "cannot be read" in words(pages.get("/stagetune/bars/symbols/S01"))


def test_the_pages_work_over_an_s3_store_and_a_forecast_of_last_month_has_expired(tmp_path):
    few = BARS[BARS.symbol.isin(["BTC/USDT", "S01"])]
    with s3_server() as new_bucket:
        config = write(tmp_path, runtime={"store": f"{new_bucket()}/store", "cache": "cache"})
        arrive(config, 33, few)
        run_inline(config)
        tick(config)
        arrive(config, 30, few)
        tick(config)
        verdict = stagetune.score(config)["verdict"][0]
        shutil.rmtree(tmp_path / "cache")
        pages = site(config)
        page = pages.get("/stagetune/bars")
        assert tells(words(page), "stale", "Version 1 is live", "2 expired", "Skipped 4 bars", "2 scored")
        assert verdict in words(pages.get("/stagetune/bars/record"))
        assert len(pages.get("/stagetune/bars/forecast.json").json()) == 4
        links = set(re.findall(r'href="(/stagetune/[^"]*)"', page.text))
        assert len(links) >= 9
        assert {pages.get(link).status_code for link in links} == {200}
