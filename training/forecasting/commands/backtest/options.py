"""What a back-test is asked to do."""

from dataclasses import dataclass

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.commands.backtest.performance import MOST_COST_BPS
from stagetune.training.forecasting.commands.backtest.strategy import Rule
from stagetune.training.forecasting.reading.summary import counted

_MOST_BARS = 1_000_000
_MOST_BORROW_BPS = 100_000


@dataclass(frozen=True)
class Options:
    top: int | None
    bottom: int
    rebalance: int | None
    cost_bps: float
    borrow_bps: float

    def __post_init__(self) -> None:
        counts = {
            "--top": (self.top, 0 if self.bottom else 1),
            "--bottom": (self.bottom, 0),
            "--rebalance": (self.rebalance, 1),
        }
        for option, (count, least) in counts.items():
            if count is not None and not (least <= count <= _MOST_BARS and count == int(count)):
                fix = f"give a whole number from {least} to {_MOST_BARS:,}"
                raise InputError(f"{count} does not work here", place=option, fix=fix)
        costs = {
            "--cost-bps": (self.cost_bps, MOST_COST_BPS, "10 is 0.1% of the value traded"),
            "--borrow-bps": (self.borrow_bps, _MOST_BORROW_BPS, "50 is 0.5% a year of the value sold short"),
        }
        for option, (cost, most, example) in costs.items():
            if not 0 <= cost <= most:
                fix = f"give basis points from 0 to {most:,}; {example}"
                raise InputError(f"{cost:g} does not work here", place=option, fix=fix)

    def rule_for(self, symbols: int) -> Rule:
        """By default it holds a tenth of them."""
        if symbols == 1 and self.top != 0:
            return Rule(None, min(1, self.bottom))
        top = max(1, symbols // 10) if self.top is None else self.top
        if self.bottom and top + self.bottom > symbols:
            cause = f"{top} long and {self.bottom} short take more than the {counted(symbols, 'symbol')} there are"
            raise InputError(cause, place="--bottom", fix="lower --top or --bottom")
        return Rule(min(top, symbols), self.bottom)
