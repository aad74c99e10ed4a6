import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

import stagetune
from stagetune.cli.main import app
from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.commands.options import Options
from stagetune.training.forecasting.commands.predict.prediction import QUANTILE_COLUMNS
from stagetune.training.forecasting.reading.read import load_bars
from stagetune.training.forecasting.reading.settings import FIELDS
from tests.forecasting.made_up import PARITY, walk
from tests.support.facts import tells

HISTORY = PARITY / "history.csv"


def command(*arguments, stdin=None):
    return CliRunner().invoke(app, ["predict", *map(str, arguments)], input=stdin, catch_exceptions=False)


def table(result):
    return pd.read_csv(io.StringIO(result.stdout), parse_dates=["timestamp"])


def with_blend(model, folder, blend):
    """As the first release stored it: only the close, and no head."""
    copy = shutil.copytree(model, folder / "model")
    card = json.loads((copy / "stagetune.json").read_text())
    card = {key: value for key, value in card.items() if key not in ("weights", "sizes", "has_head", "backbone_gives")}
    (copy / "stagetune.json").write_text(json.dumps(card | {"blend": blend}))
    return copy


def panel():
    sizes = {"AAA": 40, "BBB": 25, "NEW": 5}
    return pd.concat([walk(size, seed).assign(symbol=name) for seed, (name, size) in enumerate(sizes.items())])


@pytest.mark.parametrize(("name", "context"), [("forecast_greedy", 512), ("forecast_greedy_context26", 26)])
def test_raw_greedy_is_upstreams_forecast(name, context):
    ours = table(command(PARITY, HISTORY, "--raw", "--greedy", "--at", PARITY / "future.txt", "--max-context", context))
    theirs = pd.read_csv(PARITY / f"{name}.csv", parse_dates=["timestamps"])
    assert ours.timestamp.tolist() == theirs.timestamps.tolist()
    np.testing.assert_allclose(ours[list(FIELDS)], theirs[list(FIELDS)], rtol=1e-4, atol=1e-5)


def test_by_default_the_history_is_trimmed_so_that_the_future_fits():
    model, history = stagetune.load(PARITY), pd.read_csv(HISTORY)
    trimmed = model.predict(history, horizon=6, max_context=26, greedy=True)
    assert trimmed.close.equals(model.predict(history[-20:], horizon=6, greedy=True, raw=True).close)
    assert "no calibration" in trimmed.attrs["notes"][0]


def test_bars_come_out_valid_and_repairs_are_counted():
    model, history = stagetune.load(PARITY), walk(60)
    history.loc[1:, "volume"] = 0

    def invalid(bars):
        ends = bars[["open", "close"]]
        return (bars.high < ends.max(axis=1)) | (bars.low > ends.min(axis=1)) | (bars.volume < 0) | (bars.amount < 0)

    for raw, repaired in zip(*(model.predict(history, return_paths=True, raw=r) for r in (True, False)), strict=True):
        assert repaired.attrs["repaired_bars"] == invalid(raw).sum() > 0
        assert not invalid(repaired).any()
        assert repaired.close.equals(raw.close)


def test_many_symbols_with_quantiles_and_paths(small_model):
    forecast, paths = stagetune.load(small_model).predict(panel(), horizon=4, paths=300, return_paths=True)
    quantiles = [f"close_q{level}" for level in ("05", 25, 50, 75, 95, "01", 99)]
    provenance = ["origin", "step", "last_close", "version", "flags"]
    sizes = [f"{size}_q{level}" for size in ("range", "volume") for level in ("05", 25, 50, 75, 95)]
    assert list(forecast) == ["symbol", "timestamp", *FIELDS, *quantiles, *provenance, *sizes, "volatility"]
    assert list(paths) == ["symbol", "path", "timestamp", *FIELDS, "origin", "step"]
    keys = ["symbol", "timestamp", "origin", "step"]
    assert paths.query("path == 7")[keys].to_numpy().tolist() == forecast[keys].to_numpy().tolist()
    assert forecast.step.tolist() == [1, 2, 3, 4] * 3
    assert (forecast.origin == "2024-12-31").all() and forecast.version.isna().all()
    assert forecast.last_close[::4].tolist() == panel().groupby("symbol").close.last().tolist()
    assert forecast.symbol.tolist() == ["AAA"] * 4 + ["BBB"] * 4 + ["NEW"] * 4
    assert forecast.timestamp[:4].tolist() == pd.bdate_range("2025-01-01", periods=4).tolist()
    assert (np.diff(forecast[QUANTILE_COLUMNS]) > 0).all()
    np.testing.assert_allclose(paths.groupby(["symbol", "timestamp"]).close.mean(), forecast.close)
    assert paths.path.nunique() == 300
    assert [note[:26] for note in forecast.attrs["notes"]] == [
        "The model was trained and ",
        "1 of 3 histories have unde",
    ]


def test_a_forecast_depends_on_its_seed_and_lookback_and_not_on_its_company(small_model, tmp_path):
    model, bars = stagetune.load(with_blend(small_model, tmp_path, None)), panel()
    own = bars[bars.symbol == "BBB"]
    together, alone = model.predict(bars).query("symbol == 'BBB'"), model.predict(own[-12:])
    np.testing.assert_allclose(together.close_q95, alone.close_q95, rtol=1e-5)
    assert not np.allclose(model.predict(own, seed=1).close, alone.close, rtol=1e-5)


def test_the_head_reads_every_symbol_of_a_call_and_does_without_them(small_model, tmp_path):
    folder = shutil.copytree(small_model, tmp_path / "model", copy_function=shutil.copyfile)
    card = json.loads((folder / "stagetune.json").read_text())
    (folder / "stagetune.json").write_text(json.dumps(card | {"weights": {"close": {"head": {"spread": 1}}}}))
    weights = load_file(folder / "head/model.safetensors")
    weights["steps.output.weight"].fill_(0.02)
    save_file(weights, folder / "head/model.safetensors")
    model, own, other = stagetune.load(folder), walk(60).assign(symbol="AAA"), walk(60, 1).assign(symbol="BBB")

    def upper(*frames):
        bars = load_bars(pd.concat(frames), model.reading, print)
        return model.forecast(bars, Options(), symbols={"AAA"}).table.close_q95.to_numpy()

    together, alone = upper(own, other), upper(own)
    np.testing.assert_allclose(together, model.predict(pd.concat([own, other])).close_q95[:2], rtol=1e-7)
    assert not np.allclose(together, alone, rtol=1e-7)
    np.testing.assert_array_equal(upper(own, other[:-10]), alone)  # its bars ended long ago
    np.testing.assert_allclose(alone - own.close.iloc[-1], together - own.close.iloc[-1], rtol=0.1)


@pytest.mark.parametrize("weight", [0, 0.5])
def test_a_blends_quantiles_bars_and_paths_agree_and_stay_above_zero(small_model, tmp_path, weight):
    model = stagetune.load(with_blend(small_model, tmp_path, {"centre": weight, "spread": weight}))
    bars = pd.concat([panel(), walk(40, step=1.5).assign(symbol="WILD")])
    forecast, paths = model.predict(bars, paths=400, return_paths=True)
    closes = paths.groupby(["symbol", "timestamp"]).close
    np.testing.assert_allclose(closes.mean(), forecast.close)
    for level in (5, 50, 95):
        np.testing.assert_allclose(closes.quantile(level / 100)[:6], forecast[f"close_q{level:02}"][:6], rtol=1e-3)
    assert min(forecast.close_q01.min(), paths.low.min()) >= 0
    assert paths.attrs["repaired_bars"] == 0
    first, second = (paths.close[paths.symbol == "AAA"].to_numpy()[step::2] for step in (0, 1))
    assert np.corrcoef(first, second)[0, 1] > 0.5
    alone = model.predict(bars[bars.symbol == "BBB"], paths=400)
    np.testing.assert_allclose(forecast.query("symbol == 'BBB'").close_q95, alone.close_q95, rtol=1e-5)


def test_a_network_without_weight_is_not_run(small_model, monkeypatch):
    model = stagetune.load(small_model)
    monkeypatch.delattr("stagetune.training.forecasting.families.kronos.network.generate")
    forecast = model.predict(walk(40), temperature=2)
    assert forecast.close_q50.equals(forecast.last_close)
    assert tells(forecast.attrs["notes"][0], "--raw")
    with pytest.raises(NameError):
        model.predict(walk(40), raw=True)


def test_the_first_line_says_which_model_it_is_and_how_good_even_after_export(small_run, tmp_path):
    config, result = small_run
    CliRunner().invoke(app, ["models", "export", str(config), str(tmp_path / "out")], catch_exceptions=False)
    change = result.metrics["model"]["pinball"] / result.metrics["baseline"]["pinball"] - 1
    for model in (config, tmp_path / "out"):
        line = command(model, HISTORY).stderr.splitlines()[0]
        assert tells(line, "version 1", "2024-10-08", "test")
        assert tells(line, "random walk", "pinball", f"{abs(change):.1%}")


def test_one_path_and_a_series_without_volume_or_sign_still_get_bands(small_model):
    bars = walk(30).drop(columns="volume").set_index("timestamp") - 200
    forecast = stagetune.load(small_model).predict(bars, paths=1, at=["2025-03-03", "2025-03-04"])
    assert (forecast.close_q05 < forecast.close).all() and (forecast.close < forecast.close_q95).all()
    assert (forecast.volume == 0).all()
    assert forecast.timestamp.dt.day.tolist() == [3, 4]


@pytest.mark.charts
def test_the_command_writes_tables_paths_and_a_plot_and_keeps_names_as_text(small_run, tmp_path):
    panel().replace({"AAA": "=1+1", "BBB": "$\\frac{$"}).to_csv(tmp_path / "in.csv", index=False)
    files = {"-o": "out.csv", "--save-paths": "paths.parquet", "--plot": "new/fan.png"}
    result = command(small_run[0], tmp_path / "in.csv", *(a for o, f in files.items() for a in (o, tmp_path / f)))
    assert (result.exit_code, result.stdout) == (0, "")
    assert "Forecast 2 bars for 3 symbols" in result.stderr
    assert "'=1+1" in set(pd.read_csv(tmp_path / "out.csv").symbol)
    assert "=1+1" in set(pd.read_parquet(tmp_path / "paths.parquet").symbol)
    assert (tmp_path / "new/fan.png").read_bytes().startswith(b"\x89PNG")


def test_standard_input_and_a_spreadsheets_list_of_times(tmp_path):
    (tmp_path / "at.csv").write_text('Date;\r\n"13.03.2024 09:00";\r\n;\r\n01.03.2024 09:00;\r\n', encoding="utf-16")
    forecast = table(command(PARITY, "-", "--at", tmp_path / "at.csv", stdin=HISTORY.read_bytes()))
    assert forecast.timestamp.astype(str).tolist() == ["2024-03-01 09:00:00", "2024-03-13 09:00:00"]


@pytest.mark.parametrize(
    ("lines", "arguments", "message"),
    [
        ("2024-03-01\nsoon\n", [], "at.txt, line 2: 'soon' is not a time"),
        ("03/04/2024\n", [], "could be day-first or month-first"),
        ("2024-02-28\n", [], "starts at 2024-02-28, and history has bars up to"),
        ("2024-03-01\n", ["--horizon", 2], "has 1 timestamps, and the horizon is 2"),
        ("2024-03-01\n", ["-o", "at.txt"], "would replace an input"),
        ("2024-03-01\n", ["-o", "out.xlsx"], r"name a \.csv or \.parquet file"),
        ("2024-03-01\n", ["data.timezone=Mars"], "data.timezone"),
        ("2024-03-01\n", ["--temperature", 0], "temperature: .*greater than 0"),
    ],
)
def test_bad_requests_are_refused(tmp_path, monkeypatch, lines, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "at.txt").write_text(lines)
    with pytest.raises(InputError, match=message):
        command(PARITY, HISTORY, "--at", "at.txt", *arguments)


def test_outputs_in_the_price_folder_are_not_read_back_and_replace_no_prices(small_model, tmp_path):
    prices = tmp_path / "AAA.csv"
    walk(40).to_csv(prices, index=False)
    before = prices.read_bytes()
    outputs = ("-o", tmp_path / "forecast.csv", "--save-paths", tmp_path / "paths.parquet")
    command(small_model, tmp_path, *outputs)
    first = (tmp_path / "forecast.csv").read_bytes()
    command(small_model, tmp_path, *outputs)
    assert (tmp_path / "forecast.csv").read_bytes() == first
    with pytest.raises(InputError, match="would replace an input"):
        command(small_model, tmp_path, "-o", prices)
    assert prices.read_bytes() == before


def test_a_tiny_price_is_forecast_like_an_ordinary_one(small_model):
    model, bars = stagetune.load(small_model), walk(40)
    tiny = bars.assign(**{name: bars[name] * 1e-8 for name in ("open", "high", "low", "close")})
    np.testing.assert_allclose(model.predict(tiny).close_q50 * 1e8, model.predict(bars).close_q50, rtol=0.01)


def test_python_and_the_command_both_follow_the_configs_data_settings(small_run, tmp_path):
    config = small_run[0].with_name("other-columns.yaml")
    settings = yaml.safe_load(small_run[0].read_bytes())
    settings["data"] |= {"columns": {"close": "Schluss2"}, "horizon": 1}
    config.write_text(yaml.safe_dump({"name": small_run[1].name, **settings}))
    bars = walk(40)
    bars.assign(Schluss2=bars.open).to_csv(tmp_path / "series.csv", index=False)

    forecast = stagetune.load(config).predict(pd.read_csv(tmp_path / "series.csv"))
    result = command(config, tmp_path / "series.csv")
    assert "Using version 1." in result.stderr
    assert forecast.version.tolist() == table(result).version.tolist() == [1]
    wanted = stagetune.load(small_run[0]).predict(bars.assign(close=bars.open), horizon=1)
    assert forecast.close.tolist() == pytest.approx(wanted.close.tolist()) == table(result).close.tolist()
    with pytest.raises(InputError, match="not a pandas DataFrame"):
        stagetune.load(config).predict("series.csv")


def test_another_bar_size_and_a_symbol_left_behind_are_remarked_on(small_model):
    model, bars = stagetune.load(small_model), walk(60)
    time = bars.columns[0]
    assert model.predict(bars).attrs["notes"] == []
    (note,) = model.predict(bars.assign(**{time: pd.date_range("2024-01-01", periods=60, freq="h")})).attrs["notes"]
    assert tells(note, "1 day", "series", "1 hour")
    (note,) = model.predict(pd.concat([bars.assign(symbol="NOW"), bars[:40].assign(symbol="OLD")])).attrs["notes"]
    assert tells(note, 1, "2 histories")
    assert "OLD" in note


def having_used(model, folder, moment):
    copy = shutil.copytree(model, folder / "model", copy_function=shutil.copyfile)
    card = json.loads((copy / "stagetune.json").read_text())
    card["lineage"]["used_until"] = moment
    (copy / "stagetune.json").write_text(json.dumps(card))
    return stagetune.load(copy)


def test_a_weekend_that_was_learnt_from_others_is_no_sight_of_monday(small_model, tmp_path):
    model = having_used(small_model, tmp_path, "2030-01-06T00:00:00")  # a Sunday

    def flags(end, freq, **options):
        bars = walk(40).assign(timestamp=pd.date_range(end=end, periods=40, freq=freq))
        return set(model.predict(bars, **options)["flags"])

    assert flags("2030-01-04", "B") == flags("2030-01-06", "D") == {""}
    assert flags("2030-01-03", "B") == flags("2030-01-04", "D") == {"seen"}
    assert flags("2030-01-03", "B", at=["2030-01-07"]) == {"seen"}  # its outcome is Friday's bar, whatever is asked
    assert flags("2030-01-04", "W-FRI") == {"seen"}  # another's bar of that Sunday may hold the coming week
