"""The build-buckets stage: an index of windows, by split and by lookback.

A window is lookback + horizon + 1 neighbouring bars of one symbol. It belongs to the split that holds all its bars
after the lookback. So no window reaches into a later split, and a held-out one may look back into earlier splits.
No window crosses an unexplained jump.
"""

from pathlib import Path

import numpy as np

from stagetune.training.base.errors import InputError
from stagetune.training.engine.randomness import Ids
from stagetune.training.forecasting.config import DataSettings, ForecastConfig
from stagetune.training.forecasting.data.bars import CachedBars
from stagetune.training.forecasting.data.index import Period, WindowIndex, index_file
from stagetune.training.forecasting.data.origins import scorable_rows
from stagetune.training.forecasting.data.spacing import longest_pause
from stagetune.training.forecasting.data.splits import span_start, split_starts, trading_calendar
from stagetune.training.forecasting.data.times import Times, format_time
from stagetune.training.forecasting.data.unbroken import unbroken_offsets
from stagetune.training.forecasting.reading.summary import some
from stagetune.training.pipeline.job import Job
from stagetune.training.pipeline.scores import SplitName

_EXPLAIN_JUMPS = "give the files an adjusted close, or set data.jumps to splits or real"


def build_buckets(job: Job[ForecastConfig]) -> None:
    bars, data = CachedBars(job.inputs["cache-data"]), job.config.data
    crossing = index_windows(bars, data, job.output)
    index = WindowIndex.read(job.output)
    for lookback in data.lookbacks[len(index.lookbacks) :]:
        job.warn(f"No symbol has enough training bars for a lookback of {lookback}, so it is not used.")
    counts = np.bincount(_owners(bars), np.load(index_file(job.output, "train", index.lookbacks[0]))[:, 1])
    if short := [symbol for symbol, count in zip(bars.symbols, counts, strict=True) if not count]:
        job.warn(
            f"Not trained on, for having under {index.lookbacks[0] + data.horizon + 1} "
            f"{'unbroken ' * any(crossing.values())}bars before {format_time(index.periods['validation'].first)}: "
            f"{some(short)}. A shorter entry in data.lookback would use more."
        )
    if any(crossing.values()):
        job.warn(
            f"Windows that cross an unexplained jump, such as {_a_jump(bars)}, are left out of training and scores: "
            f"{_by_split(crossing)}. To use them, {_EXPLAIN_JUMPS}."
        )
    kept = {name: sum(period.windows.values()) for name, period in index.periods.items()}
    job.note(summary=f"windows: {_by_split(kept)}", crossing_jumps=crossing)


def index_windows(bars: CachedBars, data: DataSettings, folder: Path) -> dict[SplitName, int]:
    """Writes the index. Returns how many windows it left out for crossing a jump."""
    offsets, series = bars.offsets, bars.shared_times()
    calendar = trading_calendar(series)
    validation, test = split_starts(series, calendar, data.split.validation, data.split.test, data.horizon)
    cuts = [span_start(calendar[:validation], data.train_window), validation, test, len(calendar)]
    edges = offsets[:-1, None] + np.array([_rows_before(times, calendar, cuts) for times in series])

    names: list[SplitName] = ["train", "validation"] if data.split.test == 0 else ["train", "validation", "test"]
    periods: dict[SplitName, Period] = {}
    indexes: dict[tuple[SplitName, int], Ids] = {}
    crossing: dict[SplitName, int] = {}
    unbroken, owners = unbroken_offsets(bars), _owners(bars)
    for number, name in enumerate(names):
        first, end = edges[:, number], edges[:, number + 1]
        times = calendar[cuts[number] : cuts[number + 1]]
        windows, crossing[name] = {}, 0
        for lookback in data.lookbacks:
            starts, reach = first if name == "train" else first - lookback, lookback + data.horizon
            indexes[name, lookback] = _windows(unbroken, starts[owners], end[owners], reach)
            windows[lookback] = int(indexes[name, lookback][:, 1].sum())
            crossing[name] += int(_windows(offsets, starts, end, reach)[:, 1].sum()) - windows[lookback]
        if not any(windows.values()):
            if crossing[name]:
                cause = f"every window of the {name} split crosses an unexplained jump, such as {_a_jump(bars)}"
                raise InputError(cause, place="data.jumps", fix=_EXPLAIN_JUMPS)
            raise _empty_split(name, times, int((end - first).max()), calendar, data)
        periods[name] = Period(
            first=bars.moment(times[0]), last=bars.moment(times[-1]), bars=(end - first).sum(), windows=windows
        )

    trained = [lookback for lookback, count in periods["train"].windows.items() if count]
    for name in names[1:]:
        _require_returns(name, bars, indexes[name, trained[0]], trained, data.horizon)
    for (name, lookback), index in indexes.items():
        if lookback in trained:
            np.save(index_file(folder, name, lookback), index)
    WindowIndex(
        lookbacks=trained,
        horizon=data.horizon,
        clip=data.clip,
        symbols=len(series),
        periods=periods,
        longest_pause=longest_pause(calendar),
    ).write(folder)
    return crossing


def _owners(bars: CachedBars) -> Ids:
    """The number of each unbroken series' symbol."""
    return np.searchsorted(bars.offsets, unbroken_offsets(bars)[:-1], side="right") - 1


def _windows(offsets: Ids, starts: Ids, ends: Ids, reach: int) -> Ids:
    """The index of the windows of `reach` + 1 bars that lie within each series, and between its start and its end."""
    starts, ends = np.maximum(starts, offsets[:-1]), np.minimum(ends, offsets[1:])
    return np.stack([starts, np.maximum(0, ends - starts - reach)], 1)


def _by_split(counts: dict[SplitName, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def _a_jump(bars: CachedBars) -> str:
    row = bars.jumps[0]
    return f"{bars.symbols[np.searchsorted(bars.offsets, row, side='right') - 1]} at {format_time(bars.times[row])}"


def _rows_before(times: Times, calendar: Times, cuts: list[int]) -> list[int]:
    return [int(np.searchsorted(times, calendar[cut])) if cut < len(calendar) else len(times) for cut in cuts]


def _empty_split(name: SplitName, times: Times, most: int, calendar: Times, data: DataSettings) -> InputError:
    lookback, after = data.lookbacks[0], data.horizon + 1
    period = f" ({format_time(times[0])} to {format_time(times[-1])})" if len(times) else ""
    whole = f"The data has {len(calendar):,} times, {format_time(calendar[0])} to {format_time(calendar[-1])}"
    if name == "train":
        need = f"{lookback + after:,} (lookback {lookback} + horizon {data.horizon} + 1)"
        shorter = f"set data.lookback to at most {most - after}, " if most - after >= 2 else ""
        longer = "lengthen data.train_window, " if data.train_window else ""
        fix = f"{longer}{shorter}lower data.horizon, make the held-out splits smaller in data.split, or add history"
    else:
        need = f"{after} (horizon {data.horizon} + 1) after a lookback of {lookback}"
        fix = f"make data.split.{name} larger or start it earlier, lower data.horizon, or add history"
    return InputError(
        f"the {name} split{period} has no window: a symbol has at most {most:,} bars in it, and needs {need}. {whole}",
        place="data.lookback" if name == "train" else f"data.split.{name}",
        fix=fix,
    )


def _require_returns(name: SplitName, bars: CachedBars, index: Ids, lookbacks: list[int], horizon: int) -> None:
    if not any(len(rows) for rows in scorable_rows(bars, index, lookbacks, horizon)):
        raise InputError(
            f"no forecast in the {name} split can be scored: returns need closes that are above zero and that move",
            place=f"data.split.{name}",
            fix="move the split to a period with such prices, or use prices that are not back-adjusted",
        )
