"""The cache-data stage, and what `init` suggests."""

import hashlib
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from stagetune.training.base.errors import InputError, StagetuneError
from stagetune.training.config import hardware
from stagetune.training.forecasting.commands.inspect import repairs_panel
from stagetune.training.forecasting.data.bars import CachedBars
from stagetune.training.forecasting.data.splits import split_starts
from stagetune.training.forecasting.reading import pieces, spill
from stagetune.training.forecasting.reading.containers import delimited
from stagetune.training.forecasting.reading.price_files import is_price_file
from stagetune.training.forecasting.reading.settings import READER_VERSION, Reading
from stagetune.training.forecasting.stages.cache_data import cache_data
from stagetune.training.pipeline.job import Job
from stagetune.training.pipeline.loading import config_from_overrides, load_config
from stagetune.training.recipes import RECIPES
from stagetune.training.sources.resolver import Resolver
from tests.forecasting.reading.support import COLUMNS, HEADER, as_csv, made_up, write
from tests.forecasting.reading.support import rows as lines
from tests.support.runs import run_inline, stage


def run(folder, after_hashing=lambda: None, **reading):
    """Returns the output's digest and the events by kind."""
    files = Resolver(folder / "digests.json").files(str(folder / "data"), keep=is_price_file).files
    after_hashing()
    shutil.rmtree(folder / "output", ignore_errors=True)
    (folder / "output").mkdir()
    events = []
    config = SimpleNamespace(data=Reading(**reading))
    cache_data(Job(config, folder / "output", folder / "cache", files={"data": files}, emit=events.append))
    content = b"".join(file.read_bytes() for file in sorted((folder / "output").iterdir()))
    return hashlib.sha256(content).hexdigest()[:16], {event["kind"]: event for event in events}


@pytest.fixture
def folder(tmp_path):
    for seed, symbol in enumerate("CAB"):
        write(tmp_path / f"data/{symbol}.csv", as_csv(made_up(seed=seed)))
    return tmp_path


def test_the_output_changes_only_with_the_version(tmp_path):
    write(tmp_path / "data/B.csv", HEADER + "2024-01-03,2,1,3,2.5,\n2024-01-02,1,2,1,2,10\n2024-01-04,,2,1,2,10\n")
    write(tmp_path / "data/A.csv", "Datum;Open;High;Low;Close;Vol.\n20.02.2024;1,5;2,5;1,25;2;1,5K\n")
    digest, events = run(tmp_path)
    bars = CachedBars(tmp_path / "output")
    assert (bars.symbols, bars.offsets.tolist()) == (["A", "B"], [0, 1, 3])
    assert bars.times.astype("M8[D]").astype(str).tolist() == ["2024-02-20", "2024-01-02", "2024-01-03"]
    assert bars.values.tolist() == [[1.5, 2.5, 1.25, 2, 1500, 2718.75], [1, 2, 1, 2, 10, 15], [2, 3, 1, 2.5, 0, 0]]
    assert (READER_VERSION, digest) == (5, "08b8755ed44b8cdd")
    notes = events["note"]["facts"]
    assert notes["last_bar"] == "2024-02-20T00:00:00"
    assert [row[1] for row in repairs_panel(notes).table.rows] == ["1", "1", "1"]
    assert "the high below the low: 1" in events["warning"]["message"]


def test_only_a_changed_file_is_parsed_again(folder):
    first, _ = run(folder)
    write(folder / "data/A.csv", as_csv(made_up(seed=9)))
    second, events = run(folder)
    assert events["log"]["message"].startswith("parsed 1 of 3 files")
    assert len(list((folder / "cache/parsed-bars").iterdir())) == 3
    shutil.rmtree(folder / "cache")
    assert first != second == run(folder)[0]
    assert "log" not in run(folder, timezone="UTC")[1]  # nothing was reused


@pytest.mark.parametrize(
    "damage", [lambda b: b[:100] + b"!" + b[101:], lambda b: b[:-30], lambda b: b"", lambda b: bytes(len(b))]
)
def test_a_damaged_parse_is_made_again(folder, damage):
    first, _ = run(folder)
    entry = next((folder / "cache/parsed-bars").iterdir())
    entry.write_bytes(damage(entry.read_bytes()))
    second, events = run(folder)
    assert second == first
    assert events["log"]["message"].startswith("parsed 1 of 3")


def test_a_file_rewritten_after_hashing_is_not_remembered(folder):
    original = (folder / "data/A.csv").read_bytes()
    with pytest.raises(StagetuneError, match="changed while it was being read"):
        run(folder, lambda: write(folder / "data/A.csv", as_csv(made_up(seed=9))))
    write(folder / "data/A.csv", original)
    run(folder)
    assert CachedBars(folder / "output").values[:30, 3].tolist() == made_up(seed=1).close.tolist()


def test_chunk_sizes_do_not_change_the_result(tmp_path, monkeypatch):
    frames = [made_up(300, "h", seed=seed).assign(symbol=f"S{seed}") for seed in range(5)]
    table = pd.concat(frames).sample(frac=1, random_state=0)
    write(tmp_path / "data/long.csv", table.to_csv(index=False))
    whole, _ = run(tmp_path)
    assert np.array_equal(CachedBars(tmp_path / "output").values[:, :5], pd.concat(frames)[COLUMNS[1:]])
    shutil.rmtree(tmp_path / "cache")
    for module, name in [(delimited, "_ARROW_BLOCK"), (spill, "_GROUP_ROWS"), (pieces, "_CHUNK")]:
        monkeypatch.setattr(module, name, 2000 if module is delimited else 70)
    assert run(tmp_path)[0] == whole


def test_a_file_for_each_day_gives_what_a_file_for_each_symbol_gives(folder):
    by_symbol, _ = run(folder)
    table = pd.concat(made_up(seed=seed).assign(ticker=symbol) for seed, symbol in enumerate("CAB"))
    shutil.rmtree(folder / "data")
    write(folder / "data/0 outdated.csv", table[:1].assign(volume=1).to_csv(index=False))
    for day, part in table.groupby("timestamp"):
        write(folder / f"data/{day:%Y%m%d}.csv", part.to_csv(index=False))
    assert run(folder)[0] == by_symbol


def suggested(folder, *overrides):
    recipe, config = config_from_overrides(RECIPES, [f"data.path={folder / 'data'}", *overrides])
    return write(folder / "run.yaml", recipe.suggest(config, '"data"'))


@pytest.mark.parametrize(
    ("lengths", "step", "windows"),
    [([1300], "B", (90, 10)), ([1300, 100], "B", ([30, 90], 10)), ([3000], "5min", (240, 24)), ([250], "W", (52, 2))],
)
def test_init_suits_the_windows_to_the_data(tmp_path, lengths, step, windows):
    for length in lengths:
        write(tmp_path / f"data/S{length}X.csv", as_csv(made_up(length, step)))
    data = load_config(RECIPES, suggested(tmp_path))[1].data
    assert (data.lookback, data.horizon) == windows


@pytest.mark.parametrize(
    ("gpus", "typed", "start"),
    [
        ((), [], "none"),
        (("a card",), [], "NeoQuasar/Kronos-small"),
        (("a card",), ["runtime.device=cpu"], "none"),
        (("a card",), ["predictor.init=none"], "none"),
        ((), ["runtime.device=cuda"], "NeoQuasar/Kronos-small"),
        ((), ["runtime.slurm.partition=gpu"], "NeoQuasar/Kronos-small"),
        ((), ["predictor.init=NeoQuasar/Kronos-small"], "NeoQuasar/Kronos-small"),
        ((), ["predictor.steps=5"], "NeoQuasar/Kronos-small"),
    ],
)
def test_init_suits_the_model_to_the_machine_and_names_the_others(tmp_path, monkeypatch, gpus, typed, start):
    monkeypatch.setattr(hardware, "gpus", lambda: gpus)
    write(tmp_path / "data/A.csv", as_csv(made_up()))
    file = suggested(tmp_path, *typed)
    starts = [load_config(RECIPES, file)[1].predictor]
    assert starts[0].init == start
    text = file.read_text()
    for line in re.findall(r"# (init: .*)", text):
        starts.append(load_config(RECIPES, write(file, text.replace(f"  init: {start}", f"  {line}")))[1].predictor)
    assert sorted(each.family for each in starts) == ["chronos", "kronos", "none"]


def test_init_holds_out_enough_dates_to_weigh_a_network(tmp_path):
    write(tmp_path / "data/A.csv", as_csv(made_up(20_000, "h")))
    data, times = load_config(RECIPES, suggested(tmp_path))[1].data, np.arange(20_000).astype("datetime64[h]")
    assert split_starts([times], times, data.split.validation, data.split.test, data.horizon) == (16_000, 18_000)
    typed = load_config(RECIPES, suggested(tmp_path, "data.split.test=0.95"))[1].data.split
    assert (typed.validation, typed.test) == ("auto", 0.95)


def test_init_keeps_what_was_typed_and_its_config_runs_on_a_short_history(tmp_path):
    write(tmp_path / "data/A.csv", "when,open,high,low,Ende #1\n" + lines(made_up(), "{t},{o},{h},{l},{c}"))
    typed = ["data.columns.close=Ende #1", "predictor.init=scratch:tiny", "predictor.steps=1", "tokenizer.steps=1"]
    file = suggested(tmp_path, *typed, "seed=3", "head.steps=1", "validate.paths=2", "runtime.micro_batch=32")
    config = load_config(RECIPES, file)[1]
    assert (config.data.columns, config.seed, config.tokenizer.steps) == ({"close": "Ende #1"}, 3, 1)
    assert stage(run_inline(file), "refit").status == "ran"
    assert not load_config(RECIPES, suggested(tmp_path, *typed, "promote.refit=false"))[1].promote.refit


def test_init_refuses_a_handful_of_bars(tmp_path):
    write(tmp_path / "data/A.csv", as_csv(made_up(10)))
    with pytest.raises(InputError, match="has 10 bars"):
        suggested(tmp_path)
