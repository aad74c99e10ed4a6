"""Bars after `data.until` do not exist."""

import pandas as pd
import pytest
from pydantic import ValidationError

from stagetune.training.forecasting.reading.settings import Reading
from tests.forecasting.reading.support import as_csv, assert_same, inspected, made_up, read, refusal, write
from tests.forecasting.reading.test_cache import run

HOURS = made_up(400, "h")


@pytest.mark.parametrize(
    ("settings", "count"),
    [
        ({"until": "2024-02-06"}, 48),
        ({"until": "2024-02-06 00:00"}, 25),
        ({"until": "2024-02-06T05:00Z", "timezone": "America/New_York"}, 25),
    ],
)
def test_a_day_counts_to_its_end_and_a_time_to_itself(tmp_path, settings, count):
    assert_same(read(write(tmp_path / "A.csv", as_csv(HOURS)), **settings), HOURS[:count])


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("step", [1, -1])
def test_later_bars_have_no_say(tmp_path, suffix, step):
    """They would make Turnover no amount, rename the symbol, and need repairs."""

    def save(bars, name):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        getattr(bars[::step], f"to_{suffix}")(tmp_path / f"{name}.{suffix}", index=False)

    bars = HOURS.assign(turnover=(HOURS.volume * HOURS.close).round())
    save(bars[:24], "data/x/A")
    digest, events = run(tmp_path, until="2024-02-05")
    later = bars[24:].assign(turnover=0.5, high=1.0, volume=-1.0)
    save(pd.concat([bars[:24], later, later]), "data/x/A")
    save(later, "data/y/A")
    again, new_events = run(tmp_path, until="2024-02-05")
    assert (again, new_events["note"]["facts"]) == (digest, events["note"]["facts"])
    assert inspected(tmp_path / "data", until="2024-02-05")["layouts"][0]["columns"]["amount"] == "turnover"


def test_a_cut_that_leaves_nothing_or_is_no_time_is_refused(tmp_path):
    assert "after data.until" in refusal(write(tmp_path / "A.csv", as_csv(HOURS)), until="2020-01-01")
    with pytest.raises(ValidationError, match="write a day"):
        Reading(until="last week")
