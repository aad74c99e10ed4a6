"""What the reader of a back-test must know before trusting it."""

from collections.abc import Iterator

import numpy as np

from stagetune.training.forecasting.commands.backtest.backtest import Backtest
from stagetune.training.forecasting.data.times import format_time
from stagetune.training.forecasting.reading.summary import counted
from stagetune.training.pipeline.significance import FEWEST_BLOCKS

_TOO_GOOD = 0.3  # as a rank correlation; good models have about 0.05
_NOT_LUCK = 5  # standard errors


def caveats(test: Backtest) -> list[str]:
    return [*test.left_out, *_of_the_period(test), *_of_the_prices(test), *_of_the_signal(test)]


def _of_the_period(test: Backtest) -> Iterator[str]:
    if unranked := test.schedule.unranked:
        yield (
            f"The period is {format_time(test.times[0])} to {format_time(test.times[-1])}. It leaves out"
            f" {counted(unranked, 'forecast')} that had too few others to be ranked against."
        )
    for name, portfolio in (("strategy", test.portfolio), ("benchmark", test.benchmark)):
        if portfolio.ruin is not None:
            yield f"The {name} lost everything at {format_time(test.market.times[portfolio.ruin])}, and stopped."


def _of_the_prices(test: Backtest) -> Iterator[str]:
    market = test.market
    notes = {
        "a bad print, at which nothing was traded or valued": market.bad_prints,
        "a price at or below zero, where a loss counts and no position is opened": market.has_bar
        & (market.closes <= 0),
    }
    for note, where in notes.items():
        if len(places := np.argwhere(where[test.period])):
            first = f"{market.symbols[places[0, 1]]} at {format_time(test.times[places[0, 0]])}"
            yield f"The period has {counted(len(places), 'bar')} with {note}. The first is {first}."


def _of_the_signal(test: Backtest) -> Iterator[str]:
    tied = sum(np.nanmin(own) == np.nanmax(own) for own in test.schedule.signals.values())
    if tied and len(test.market.symbols) > 1:
        what = "signal" if test.by_signal else "forecast return"
        held = "none" if test.rule.top and test.rule.bottom else "all"
        why = " A model forecasts no direction when its validation split showed it had none to give."
        yield (
            f"At {tied:,} of {counted(test.decisions, 'decision')} all symbols had the same {what}, and {held} were"
            f" held.{why if not test.by_signal and 10 * tied > test.decisions else ''}"
        )
    if len(correlations := test.ranking.correlations()) >= FEWEST_BLOCKS:
        error = correlations.std() / np.sqrt(len(correlations))
        if correlations.mean() > max(_TOO_GOOD, _NOT_LUCK * error):
            yield (
                f"The signal's rank correlation with the next returns is {correlations.mean():.2f}, which is too good"
                " to be true. Check that it uses no bar after its origin."
            )
