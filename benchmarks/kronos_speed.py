"""Times Stagetune beside upstream Kronos, in turns, on the same weights and the same made-up bars.

    python -m benchmarks.kronos_speed --upstream PATH

PATH is your own checkout of shiyu-coder/Kronos, which needs `pip install '.[benchmarks]'`. Both sides run their
real code: upstream's finetune_csv loops and `KronosPredictor`, and our training stages and `stagetune.load`.

An fp32 step's share is the arithmetic of its linear layers, over what one large matrix product does in the same time.
"""

import argparse
import contextlib
import io
import multiprocessing
import statistics
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch

import stagetune
from benchmarks.made_up import made_up_bars
from stagetune.training.config import hardware
from stagetune.training.engine import kernels
from stagetune.training.engine.memory import keep_freed_memory
from stagetune.training.engine.world import World, resolve_device, resolve_precision
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.data.bars import writing_bars
from stagetune.training.forecasting.families.kronos.model.files import load_predictor, load_tokenizer, save_model
from stagetune.training.forecasting.reading.settings import FIELDS
from stagetune.training.forecasting.stages import finetune
from stagetune.training.forecasting.stages.build_buckets import build_buckets
from stagetune.training.pipeline.job import Job

BATCH, LOOKBACK, HORIZON, PATHS = 32, 90, 10, 5
FORECASTS = {"forecast": (1, 400, 24), "batch": (8, LOOKBACK, HORIZON)}  # symbols, history, horizon
ROWS = (*FORECASTS, "tokenizer", "predictor")
SQUARE = 2048


class Enough(Exception):
    """Ends a training loop."""


class StepClock:
    """Times the steps after the first, which also warms up."""

    def __init__(self, steps, now):
        self._steps, self._now, self._ends = steps, now, []

    def tick(self):
        self._ends.append(self._now())
        if len(self._ends) > self._steps:
            raise Enough

    def measure(self, loop):
        with contextlib.suppress(Enough), contextlib.redirect_stdout(io.StringIO()):
            loop()
        return statistics.median(np.diff(self._ends))


class Bench:
    def __init__(self, folder, device, steps, now):
        self.folder, self.device, self.steps, self.now = folder, device, steps, now
        tokenizer = load_tokenizer("base")
        save_model(tokenizer, folder / "model" / "tokenizer")
        predictor = load_predictor("small", tokenizer.shape)
        save_model(predictor, folder / "model" / "predictor")
        # Two operations for each weight and bar going forward, and four going back. The decoder runs twice.
        encoder, decoder, bars = (
            linear_weights(tokenizer.encoder),
            linear_weights(tokenizer.decoder),
            LOOKBACK + HORIZON,
        )
        self.operations = {
            "tokenizer": BATCH * (bars + 1) * 6 * (encoder + 2 * decoder),
            "predictor": BATCH * ((bars + 1) * 2 * encoder + bars * 6 * linear_weights(predictor)),
        }

        bars = made_up_bars(20_000, 0)
        bars.to_csv(folder / "bars.csv", index=False)
        # One validation window: validating is not what is being timed.
        data = {"path": "bars.csv", "lookback": LOOKBACK, "horizon": HORIZON, "split": {"validation": "55min"}}
        batch = {"batch_size": BATCH}
        runtime = {"store": str(folder / "store"), "micro_batch": BATCH, "checkpoint_every": "1d"}
        self.config = ForecastConfig.model_validate(
            {"name": "speed", "data": data, "runtime": runtime, "tokenizer": batch, "predictor": batch}
        )
        self.inputs = {name: folder / name for name in ("cache-data", "build-buckets")}
        for path in self.inputs.values():
            path.mkdir()
        with writing_bars(self.inputs["cache-data"]) as writer:
            writer.add("bars", bars.timestamps.to_numpy(), bars[list(FIELDS)].to_numpy())
        build_buckets(Job(self.config, self.inputs["build-buckets"], folder, self.inputs))
        self.inputs |= dict.fromkeys(("tokenizer", "predictor", "finetune-tokenizer"), folder / "model")

    def upstream_models(self):
        from model import Kronos, KronosTokenizer

        kinds = {"predictor": Kronos, "tokenizer": KronosTokenizer}
        with contextlib.redirect_stdout(io.StringIO()):
            return [kind.from_pretrained(self.folder / "model" / part).to(self.device) for part, kind in kinds.items()]

    def our_step(self, part, precision):
        keep_freed_memory()  # as every torchrun worker does
        clock = StepClock(self.steps, self.now)
        job = Job(self.config, self.folder, self.folder, self.inputs, work="work")
        job.emit = lambda event: clock.tick() if event["kind"] == "step" else None
        return clock.measure(lambda: getattr(finetune, f"finetune_{part}")(job, World(self.device, precision)))

    def our_fp32_step(self, part, amd_path):
        """Seconds, and the share of the rate, which is taken just before and after."""
        with patch.object(kernels, "_prefers_onednn", lambda: amd_path):
            before, seconds, after = self.product_rate(), self.our_step(part, "fp32"), self.product_rate()
        return seconds, self.operations[part] / seconds / statistics.median(before + after)

    def product_rate(self):
        square = torch.randn(SQUARE, SQUARE, device=self.device)
        times = [timed(self.now, lambda: kernels.linear(square, square)[0, 0].item()) for _ in range(3)]
        return [2 * SQUARE**3 / seconds for seconds in times[1:]]

    def upstream_step(self, part):
        from finetune_base_model import train_model
        from finetune_tokenizer import train_tokenizer

        clock = StepClock(self.steps, self.now)
        logger = SimpleNamespace(info=lambda line: clock.tick() if line.startswith("[Epoch") else None)
        config = SimpleNamespace(
            data_path=self.folder / "bars.csv",
            lookback_window=LOOKBACK,
            predict_window=HORIZON,
            train_ratio=0.9,
            val_ratio=0.1,
            test_ratio=0.0,
            clip=5.0,
            seed=0,
            batch_size=BATCH,
            num_workers=0,
            log_interval=1,
            tokenizer_epochs=1,
            basemodel_epochs=1,
            tokenizer_learning_rate=2e-4,
            predictor_learning_rate=1e-5,
            adam_beta1=0.9,
            adam_beta2=0.95,
            adam_weight_decay=0.1,
        )
        predictor, tokenizer = self.upstream_models()
        loop, models = (train_model, [predictor, tokenizer]) if part == "predictor" else (train_tokenizer, [tokenizer])
        return clock.measure(lambda: loop(*models, self.device, config, self.folder, logger))

    def our_forecast(self, symbols, history, horizon):
        model = stagetune.load(self.folder / "model", device=str(self.device))
        table = pd.concat([made_up_bars(history + horizon, n)[:history].assign(symbol=f"S{n}") for n in range(symbols)])
        model.predict(table[:8], horizon=1)  # warms up
        return timed(self.now, lambda: model.predict(table, horizon=horizon, paths=PATHS))

    def upstream_forecast(self, symbols, history, horizon):
        from model import KronosPredictor

        model = KronosPredictor(*(part.eval() for part in self.upstream_models()), device=self.device)
        series = [made_up_bars(history + horizon, n) for n in range(symbols)]
        inputs = [
            (bars[list(FIELDS)][:history], bars.timestamps[:history], bars.timestamps[history:]) for bars in series
        ]
        values, times, future = inputs[0]
        model.predict(values[:8], times[:8], future[:1], 1, verbose=False)  # warms up
        call, given = (
            (model.predict, inputs[0]) if symbols == 1 else (model.predict_batch, map(list, zip(*inputs, strict=True)))
        )
        return timed(self.now, lambda: call(*given, horizon, sample_count=PATHS, verbose=False))

    def contests(self, row):
        """Upstream's timer, and ours by label."""
        if shape := FORECASTS.get(row):
            label = "forecast: {} x {} bars, {} ahead".format(*shape)
            return partial(self.upstream_forecast, *shape), {label: partial(self.our_forecast, *shape)}
        ours = {f"{row} step, fp32": partial(self.our_fp32_step, row, False)}
        if self.device.type == "cpu" and kernels._prefers_onednn():
            ours[f"{row} step, fp32, AMD path"] = partial(self.our_fp32_step, row, True)
        if resolve_precision("auto", self.device) == "bf16":
            ours[f"{row} step, bf16"] = partial(self.our_step, row, "bf16")
        return partial(self.upstream_step, row), ours


def linear_weights(model):
    return sum(layer.weight.numel() for layer in model.modules() if isinstance(layer, torch.nn.Linear))


def seconds_and_share(timer):
    result = timer()
    return result if isinstance(result, tuple) else (result, np.nan)


def prepare(checkout, threads):
    sys.path[:0] = [str(checkout), str(checkout / "finetune_csv")]
    warnings.filterwarnings("ignore", ".*pin_memory")
    torch.set_num_threads(threads)


def timed(now, work):
    start = now()
    work()
    return now() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--upstream", type=Path, required=True, help="a checkout of shiyu-coder/Kronos")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--rounds", type=int, default=3, help="turns for each side; the median is shown")
    parser.add_argument("--steps", type=int, default=3, help="training steps timed in a turn")
    parser.add_argument("--threads", type=int, default=hardware.cores())
    parser.add_argument("--device", default="auto")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with --threads 1")
    given = parser.parse_args()
    if not (given.upstream / "finetune_csv").is_dir():
        parser.error(f"{given.upstream} is not a Kronos checkout: it has no finetune_csv folder")
    device = resolve_device(given.device)

    name = hardware.processor() if device.type == "cpu" else torch.cuda.get_device_name(device)
    clock = "CPU time" if given.cpu_time else "wall time"
    print(f"{name}, threads: {given.threads}, torch {torch.__version__}, {clock}. Upstream always runs in fp32.")
    print(f"{'Work':36}{'Upstream':>10}{'Stagetune':>11}{'Ratio':>8}{'Share':>7}  Each round")
    # A process for each side, since our workers change how memory is allocated.
    side = partial(
        ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"), prepare, (given.upstream, given.threads)
    )
    with tempfile.TemporaryDirectory() as folder, side() as their_side, side() as our_side:
        bench = Bench(Path(folder), device, given.steps, time.process_time if given.cpu_time else time.perf_counter)
        for row in sorted(given.rows, key=ROWS.index):
            theirs, ours = bench.contests(row)
            order = [(their_side, theirs), *((our_side, timer) for timer in ours.values())]
            turns = [
                [pool.submit(seconds_and_share, timer).result() for pool, timer in order] for _ in range(given.rounds)
            ]
            (their_seconds, *our_seconds), (_, *our_shares) = np.transpose(turns)
            for label, seconds, shares in zip(ours, our_seconds, our_shares, strict=True):
                upstream, own, share = map(np.median, (their_seconds, seconds, shares))
                rounds = ", ".join(f"{ratio:.2f}" for ratio in their_seconds / seconds)
                figures = (
                    f"{upstream:9.3g}s{own:10.3g}s{upstream / own:7.2f}x{'' if np.isnan(share) else f'{share:.0%}':>7}"
                )
                print(f"{label:36}{figures}  {rounds}", flush=True)


if __name__ == "__main__":
    main()
