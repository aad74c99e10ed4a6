"""The ledger's scores, kept in the cache by period, so that a tick or a page works only on what is new.

A period is scored again when it gains a record, or when the bars that it rests on change other than by a restatement,
as they do while its outcomes arrive. Each has a Parquet file for each of these parts that it has rows of:

| `forecasts` | each forecast's status | `scores` | cells by target and forecast |
| `lasts` | each symbol's last forecast | `origins` | cells by target, origin, version and step |
| `marks` | each symbol's bars | `symbols` | cells by target and symbol |
| `sections` | the signal's rank IC by date |
"""

import fcntl
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import BaseModel

from stagetune.training.base.filesystems import replacing
from stagetune.training.base.hashing import digest_json
from stagetune.training.forecasting.commands.ledger.loading import LedgerRows
from stagetune.training.forecasting.commands.ledger.snapshots import SNAPSHOT_BARS
from stagetune.training.forecasting.commands.score.marks import agree, marks_at, marks_of
from stagetune.training.forecasting.commands.score.signal import by_section, signal_rows
from stagetune.training.forecasting.commands.score.survey import Census, Survey
from stagetune.training.forecasting.commands.score.totals import OF_A_GROUP, cells_of, summed
from stagetune.training.forecasting.commands.tables import PAIR
from stagetune.training.forecasting.commands.tables.spill import Spill
from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.series import Floats, Rows
from stagetune.training.forecasting.data.times import DAY
from stagetune.training.forecasting.model.statistical import Statistical
from stagetune.training.forecasting.scoring.outcomes import with_baselines
from stagetune.training.forecasting.scoring.scorecard import scorecards

SHOWN = ["close_q05", "close_q50", "close_q95", "outcome"]
"""What a forecast's cell has of its last step."""

_VERSION = 2
_INDEX = "index.json"
_FORECASTS_A_PERIOD, _FEWEST_BARS, _MOST_BARS = 20_000, 7, 256
_NOON = DAY // 2  # periods start then, so that a daily bar that was stamped on the evening before stays in its own
_GROUP_ROWS = 2048
_BY_ORIGIN = ["target", "origin", "version", "step"]
_OF_A_FORECAST = [*PAIR, "entry", "version", "status", "last_close", "steps"]
_OF_A_CENSUS = ["assumed", "volume_factor", "volume_q50", "provisional"]


class Period(BaseModel):
    records: str
    """The digest of the entries that were read for it."""

    census: Census = Census()
    steps: int = 0
    parts: list[str] = []


class _Fitted(BaseModel):
    model: Statistical
    until: datetime
    targets: int


class _Index(BaseModel):
    key: str

    width: int
    """Of a period, in microseconds."""

    fitted: _Fitted | None = None

    spans: dict[str, list[int]] = {}
    """The periods of each of the ledger's tables that reaches over several."""

    periods: dict[int, Period] = {}


class Periods:
    """Up to date with these bars, once it is made."""

    def __init__(self, rows: LedgerRows, bars: Bars, cache: Path) -> None:
        self._rows, self._folder, self._lookback = rows, cache / "track", rows.config.data.lookbacks[-1]
        self._folder.mkdir(parents=True, exist_ok=True)
        with (self._folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._index = self._stored(bars)
            self._update(bars)

    @property
    def all(self) -> dict[int, Period]:
        """By number, oldest first."""
        return dict(sorted(self._index.periods.items()))

    def numbers_of(self, origins: "Iterable[datetime] | pd.Series") -> Rows:
        return (np.asarray(origins, "M8[us]").view(np.int64) - _NOON) // self._index.width

    def having(self, part: str) -> list[int]:
        return [number for number, period in self.all.items() if part in period.parts]

    def read(self, number: int, part: str, columns: list[str] | None = None, symbol: str | None = None) -> pd.DataFrame:
        filters = None if symbol is None else [("symbol", "==", symbol)]
        return pd.read_parquet(self._path(number, part), columns=columns, filters=filters)

    def _stored(self, bars: Bars) -> _Index:
        config = self._rows.config
        data = config.data.model_dump(mode="json", exclude={"until"})
        key = digest_json([_VERSION, data, config.predictor.init, str(config.predictor.cutoff)])
        with suppress(OSError, ValueError):  # it is only a cache
            if (index := _Index.model_validate_json((self._folder / _INDEX).read_bytes())).key == key:
                return index
        for file in self._folder.glob("*.parquet"):
            file.unlink()
        count = int(np.clip(_FORECASTS_A_PERIOD // len(bars), _FEWEST_BARS, _MOST_BARS))
        return _Index(key=key, width=count * (bars.newest[-1000:].bar_size or DAY))

    def _update(self, bars: Bars) -> None:
        index, places, spans = self._index, self._places(), len(self._index.spans)
        kept = {n: own for n, own in index.periods.items() if own.records == self._digest(places.get(n, []))}
        marks = self._marks(bars, kept)
        kept = {number: own for number, own in kept.items() if self._holds(number, own, bars, marks[number])}
        if kept.keys() == index.periods.keys() == places.keys() and spans == len(index.spans):
            return
        index.periods = kept
        self._write_index()  # before any period's files change
        if not self._score({number: own for number, own in places.items() if number not in kept}, bars):
            index.periods, index.fitted = {}, None
            self._score(places, bars)
        self._write_index()

    def _places(self) -> dict[int, list[int]]:
        """Of each period's entries, in the ledger."""
        places, spans = defaultdict(list), self._index.spans
        for place, entry in enumerate(self._rows.entries):
            numbers = sorted(set(self.numbers_of([entry.first, entry.last]).tolist()))
            if numbers[1:] and entry.table not in spans and len(origins := self._rows.origins(place)):
                spans[entry.table] = np.unique(self.numbers_of(origins)).tolist()
            for number in spans.get(entry.table, numbers):
                places[number].append(place)
        return dict(places)

    def _digest(self, places: Iterable[int]) -> str:
        return digest_json([[place, self._rows.entries[place].table] for place in places])

    def _marks(self, bars: Bars, periods: Mapping[int, Period]) -> dict[int, Floats]:
        if not periods:
            return {}
        starts, steps = np.array(list(periods)) * self._index.width + _NOON, [own.steps for own in periods.values()]
        starts, ends = starts.view("M8[us]"), (starts + self._index.width).view("M8[us]")
        marks = marks_of(bars, starts, ends, self._lookback + SNAPSHOT_BARS, np.array(steps))
        return dict(zip(periods, marks.swapaxes(0, 1), strict=True))

    def _holds(self, number: int, period: Period, bars: Bars, marks: Floats) -> bool:
        with suppress(OSError, ValueError):
            if all(self._path(number, part).exists() for part in period.parts):
                then = self.read(number, "marks").set_index("symbol")
                return agree(then.to_numpy(), marks_at(marks, bars, then.index))
        return False

    def _score(self, stale: Mapping[int, list[int]], bars: Bars) -> bool:
        """False if they need another statistical model than the one that the other periods were scored with."""
        survey, parts = Survey(bars, self._lookback), defaultdict[str, Spill](lambda: Spill(["period"]))

        def keep(part: str, table: pd.DataFrame) -> None:
            parts[part].add(table.assign(period=self.numbers_of(table["origin"])))

        for piece in self._rows.pieces(sorted({place for own in stale.values() for place in own}), bars):
            if len(piece := piece[np.isin(self.numbers_of(piece["origin"]), list(stale))]):
                keep("forecasts", survey.add(piece).filter([*_OF_A_FORECAST, *_OF_A_CENSUS]))
        fitted = self._index.fitted
        if survey.targets and not (
            fitted and fitted.until <= survey.origins[0] and fitted.targets >= len(survey.targets)
        ):
            if self.having("origins"):
                return False
            fitted = _Fitted(model=survey.statistical(), until=survey.origins[0].item(), targets=len(survey.targets))
            self._index.fitted = fitted
        for table in filter(len, survey):
            assert fitted
            keep("signals", signal_rows(table, survey))
            for card in scorecards(
                with_baselines(table.drop(columns="regime"), survey.bars, self._lookback, fitted.model)
            ):
                cells = cells_of(card, SHOWN).assign(target=card.target.name)
                keep("scores", summed(cells.filter(regex=OF_A_GROUP), PAIR))
                keep("origins", summed(cells.drop(columns=["symbol", *SHOWN], errors="ignore"), _BY_ORIGIN))
        self._write_periods(stale, parts, bars)
        return True

    def _write_periods(self, stale: Mapping[int, list[int]], spills: Mapping[str, Spill], bars: Bars) -> None:
        periods, symbols = {}, {}
        for number, places in stale.items():
            parts = {name: own.between((number,), (number + 1,)) for name, own in spills.items()}
            if len(forecasts := parts.get("forecasts", pd.DataFrame())):
                # One whose table was damaged does not match its entries, and so is read again next time.
                records = self._digest(place for place in places if place not in self._rows.damaged)
                periods[number] = Period(records=records, census=Census.of(forecasts), steps=forecasts["steps"].max())
                symbols[number] = forecasts["symbol"].unique()
                for name, table in _parts_of({name: own for name, own in parts.items() if len(own)}).items():
                    self._write(number, periods[number], name, table)
        for number, marks in self._marks(bars, periods).items():
            own = pd.DataFrame(marks_at(marks, bars, symbols[number])).add_prefix("mark")
            self._write(number, periods[number], "marks", own.assign(symbol=symbols[number]))
        self._index.periods |= periods

    def _write(self, number: int, period: Period, part: str, table: pd.DataFrame) -> None:
        if len(table):
            with replacing(self._path(number, part)) as partial:
                table.to_parquet(partial, index=False, row_group_size=_GROUP_ROWS)
            period.parts = [*period.parts, part]

    def _write_index(self) -> None:
        with replacing(self._folder / _INDEX) as partial:
            partial.write_text(self._index.model_dump_json(), encoding="utf-8")

    def _path(self, number: int, part: str) -> Path:
        return self._folder / f"{number}.{part}.parquet"


def _parts_of(spilt: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    forecasts = spilt["forecasts"][_OF_A_FORECAST].sort_values(PAIR)
    lasts = forecasts[forecasts["status"] != "other_size"].drop_duplicates("symbol", keep="last")
    parts = {"forecasts": forecasts, "lasts": lasts[[*PAIR, "entry"]]}
    if "scores" in spilt:
        scores = parts["scores"] = spilt["scores"].sort_values(PAIR)
        parts["symbols"] = summed(scores.drop(columns=SHOWN, errors="ignore"), ["target", "symbol"])
        parts["origins"] = summed(spilt["origins"], _BY_ORIGIN)
    return parts | ({"sections": by_section(spilt["signals"])} if "signals" in spilt else {})
