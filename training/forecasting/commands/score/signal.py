"""The record of a table's `signal`: how well it ranked the returns from the next open."""

import math

import numpy as np
import pandas as pd

from stagetune.training.forecasting.commands.score.survey import Survey
from stagetune.training.forecasting.commands.score.totals import Totals
from stagetune.training.forecasting.commands.tables.reading import SIGNAL
from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.ranking.inputs import coming_returns
from stagetune.training.forecasting.scoring.ranking import HEADLINE_STEP, RankIC, rank_ics


def signal_rows(table: pd.DataFrame, survey: Survey) -> pd.DataFrame:
    """Of one of its tables: the rows with a signal at the headline's step, with its `return` and its cross-section."""
    step = min(HEADLINE_STEP, survey.steps)
    rows = table.reindex(columns=["symbol", "origin", "step", SIGNAL, *table.filter(["version"])])
    rows = rows[(rows["step"] == step) & rows[SIGNAL].notna()]
    origins = rows["origin"].to_numpy("M8[us]")
    returns, groups, sessions = np.empty(len(rows)), np.empty(len(rows), np.int64), np.empty_like(origins)
    for series, own in survey.bars.rows_of(rows):
        at, (group, times) = series.rows_at(origins[own]), survey.sessions[series]
        returns[own] = coming_returns(Histories.within(series, at, step))[:, -1]
        groups[own], sessions[own] = group, times[at]
    return rows.drop(columns="symbol").assign(session=sessions, group=groups, **{"return": returns})


def by_section(rows: pd.DataFrame) -> pd.DataFrame:
    """The `rank_ic` of each whole cross-section of `signal_rows` that is wide enough, with its `origin` and `step`."""
    sections = rows.groupby(["session", "group"]).ngroup().to_numpy()
    firsts = np.unique(sections, return_index=True)[1]
    found = rank_ics(rows[SIGNAL].to_numpy(np.float64), rows["return"].to_numpy(), sections)
    labels = rows.filter(["origin", "step", "version"]).iloc[firsts[found.index.to_numpy(np.int64)]]
    return labels.assign(rank_ic=found.to_numpy())


def record_of(sections: pd.DataFrame, close: Totals) -> tuple[int, RankIC] | None:
    """The step, and the rank IC over these rows of `by_section`."""
    if sections.empty:
        return None
    step, places = int(sections["step"].max()), np.searchsorted(close.calendar, sections["origin"].to_numpy("M8[us]"))
    reach = math.ceil(close.reach() * step / close.table["step"].max())
    return step, RankIC.of(sections["rank_ic"].set_axis(places), reach)
