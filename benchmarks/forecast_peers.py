"""What is served with `predictor.init: none`, beside LightGBM and untouched Chronos-2, on the same test origins.

LightGBM has all that the head has: its inputs, its training origins, its held-out dates to stop on, and the statistical
model to start from. Chronos-2 reads the logs of a symbol's last 512 closes, ranges and volumes together.
"""

import argparse
import tempfile
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import torch
from chronos import Chronos2Pipeline

from benchmarks.forecast_skill import run
from benchmarks.running import folder_of
from stagetune.training.forecasting.data.bars import CachedBars
from stagetune.training.forecasting.data.histories import Histories, evenly
from stagetune.training.forecasting.data.index import WindowIndex
from stagetune.training.forecasting.data.origins import split_by_dates
from stagetune.training.forecasting.folder import Ladder, Model
from stagetune.training.forecasting.head.inputs import Inputs, Reader
from stagetune.training.forecasting.head.objective import Samples
from stagetune.training.forecasting.model.forecast import Forecast
from stagetune.training.forecasting.model.quantiles import MEDIAN, QUANTILES
from stagetune.training.forecasting.model.targets import CLOSE_TARGET, TARGETS
from stagetune.training.forecasting.scoring.evaluation import read_forecasts
from stagetune.training.forecasting.scoring.outcomes import quantile_columns_of, statistical_name
from stagetune.training.forecasting.scoring.scorecard import Scorecard
from stagetune.training.forecasting.stages.finetune_head import head_origins
from stagetune.training.forecasting.stages.rolling import as_known
from stagetune.training.pipeline.stage import VALIDATE

_ROWS, _CONTEXT, _AT_ONCE = 200_000, 512, 16
_BOOSTING = {"objective": "quantile", "learning_rate": 0.1, "feature_fraction": 0.3, "min_data_in_leaf": 200}


def rows_of(inputs: Inputs, origins: np.ndarray, steps: np.ndarray) -> np.ndarray:
    own = [inputs.own[origins], inputs.company[origins], inputs.symbol[origins], steps]
    return np.column_stack([*own, inputs.kinds[origins, steps], inputs.ahead[origins, steps]]).astype(np.float32)


def boosted(reader: Reader, training: Histories, histories: Histories) -> Forecast:
    """A model for each target and scored quantile, of what the statistical model leaves over."""
    samples, rng = Samples.of(reader, training, lambda *_: None), np.random.default_rng(0)
    cells = [
        (rng.choice(ids, count), rng.integers(training.steps, size=count))
        for ids, count in zip(split_by_dates(training), (_ROWS, _ROWS // 8), strict=True)
    ]
    train = lightgbm.Dataset(rows_of(samples.inputs, *cells[0]), params={"max_bin": 63, "verbose": -1})
    sets = train.construct(), train.create_valid(rows_of(samples.inputs, *cells[1])).construct()
    asked = rows_of(reader.inputs(histories), *np.indices(histories.future.shape).reshape(2, -1))
    base, made = reader.base(histories), {}
    for number, target in enumerate(reader.statistical.targets):
        scored = base.quantiles[number].copy()
        for place in range(1, len(QUANTILES) - 1):
            for data, cell in zip(sets, cells, strict=True):
                sums = np.pad(samples.gaps[cell][:, number].astype(float).cumsum(1), ((0, 0), (1, 0)))
                data.set_label(samples.outcomes[cell][:, number] - sums[:, place] + sums[:, MEDIAN])
                data.set_weight(samples.weights[cell][:, number].astype(float))
            settings = _BOOSTING | {"alpha": QUANTILES[place] / 100, "early_stopping_round": 15, "max_bin": 63}
            booster = lightgbm.train(settings | {"verbose": -1}, sets[0], 300, [sets[1]])
            scored[place] += base.units[number] * booster.predict(asked).reshape(histories.future.shape)
        scored[1:-1].sort(0)
        made[target] = target.unscored(scored, base.references[number])
    return Forecast(histories, made)


def chronos_2(histories: Histories, lookback: int) -> Forecast:
    pipeline, targets = Chronos2Pipeline.from_pretrained("amazon/chronos-2"), list(TARGETS.values())
    floors = np.hstack([Forecast(histories, {}).references(target, lookback) for target in targets])
    floors[:, targets.index(CLOSE_TARGET)] = 0
    contexts = [
        np.log(np.stack([target.values(series[: row + 1])[-_CONTEXT:] for target in targets]) + own[:, None])
        for series, row, own in zip(histories.series, histories.rows, floors, strict=True)
    ]
    levels = [level / 100 for level in QUANTILES]
    logs, _ = pipeline.predict_quantiles(contexts, histories.steps, levels, batch_size=_AT_ONCE * len(targets))
    values = np.maximum(0, np.exp(torch.stack(logs).double().sort().values.numpy()) - floors[..., None, None])
    return Forecast(histories, {target: values[:, place].transpose(2, 0, 1) for place, target in enumerate(targets)})


def changes(path: Path, folder: Path, count: int) -> dict[tuple[str, str], float]:
    """By target and contender: the change of the pinball loss from the naive baseline's."""
    journal, keys = run(path, folder, last=VALIDATE), ["symbol", "origin"]
    bars, index = CachedBars(folder_of(journal, "cache-data")), WindowIndex.read(folder_of(journal, "build-buckets"))
    model = Model.load(folder_of(journal, "calibrate"), torch.device("cpu"))
    table = read_forecasts(folder_of(journal, VALIDATE))
    firsts = table[table["step"] == 1]
    table = table.merge(firsts[keys].iloc[evenly(len(firsts), count)])
    firsts = table[table["step"] == 1]
    series = [bars[symbol] for symbol in firsts["symbol"]]
    rows = np.array([own.count_until(origin) - 1 for own, origin in zip(series, firsts["origin"], strict=True)])
    histories = as_known(Histories(series, rows, table["timestamp"].to_numpy("M8[us]").reshape(len(rows), -1)), bars)

    shape, period = model.head.shape, index.periods["train"]
    reader = Reader(Ladder(model).statistical, model.card.lookback, shape.symbols, shape.least_company)
    peers = {
        "LightGBM": boosted(reader, head_origins(bars, index, period.first, period.last), histories),
        "Chronos-2": chronos_2(histories, model.card.lookback),
    }
    found = {}
    for target in TARGETS.values():
        own, other = quantile_columns_of(target), quantile_columns_of(target, "other")
        for name, forecast in peers.items():
            theirs = forecast.table()
            card = Scorecard(table.assign(**{other[level]: theirs[own[level]] for level in own}), target)
            found[target.name, name] = card.compare("other", "baseline").change
        found[target.name, "statistical"] = card.compare(statistical_name(target), "baseline").change
        found[target.name, "served"] = card.compare("model", "baseline").change
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--origins", type=int, default=400)
    parser.add_argument("--folder", type=Path, help="keeps the store, and may be forecast_skill's")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        found = {path.stem: changes(path, given.folder or Path(scratch), given.origins) for path in given.paths}
    table = pd.DataFrame(found).sort_index()
    table["mean"] = table.mean(axis=1)
    print(pd.concat([table, table.groupby(level=1).mean()]).to_string(float_format="{:+.1%}".format))


if __name__ == "__main__":
    main()
