"""`stagetune init` for price files: windows that suit the bars, and a model that suits the machine."""

import json
from collections.abc import Sequence
from typing import Any

import yaml

from stagetune.training.base.errors import InputError
from stagetune.training.config import hardware
from stagetune.training.config.overrides import apply_overrides
from stagetune.training.config.select import flatten
from stagetune.training.forecasting.commands.inspect import survey
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.data.times import DAY, HOUR
from stagetune.training.forecasting.families import DEFAULT_PREDICTOR
from stagetune.training.forecasting.model.card import NO_BACKBONE
from stagetune.training.forecasting.reading.summary import notes, unused_columns

_WINDOWS = ((28 * DAY, 36, 3), (7 * DAY, 52, 4), (DAY, 90, 10), (HOUR, 120, 12), (0, 240, 24))
"""From this bar size up: the lookback and the horizon. All fit the published models' context of 512."""

_FEWEST_BARS = 20
_MOST_CANDIDATES = 20
_HORIZONS_IN_HISTORY = 120  # the test split is a tenth, and a verdict needs ten horizons of it

_SPLIT = {"validation": 0.1, "test": 0.1}
"""`auto` stops at 30 horizons, and a gain of 1% takes thousands of origins to be seen."""

_STARTS = {
    NO_BACKBONE: "the statistical model and a small head: minutes on a CPU, and no download",
    "amazon/chronos-bolt-tiny": "adds a pretrained Chronos: a download, and pip install '.[chronos]'",
    DEFAULT_PREDICTOR: "adds a pretrained Kronos: a download, and hours without a GPU",
}


def choose_windows(bar_size: int | None, lengths: Sequence[int]) -> tuple[int | list[int], int]:
    """The lookback, or two if some histories are short, and the horizon."""
    lookback, horizon = next(window[1:] for window in _WINDOWS if (bar_size or DAY) >= window[0])
    longest = max(lengths)
    lookback, horizon = min(lookback, longest // 4), max(1, min(horizon, longest // _HORIZONS_IN_HISTORY))
    short = sum(length < 2 * lookback for length in lengths)
    return [lookback // 3, lookback] if lookback >= 30 and 10 * short >= len(lengths) else lookback, horizon


def choose_start(config: ForecastConfig) -> str:
    """Without a GPU, no backbone, unless a setting that was typed is about one."""
    runtime = config.runtime
    has_gpu = bool(runtime.slurm or hardware.gpus()) if runtime.device == "auto" else runtime.device != "cpu"
    is_wanted = config.model_fields_set & {"predictor", "tokenizer", "deliver"}
    return config.predictor.init if has_gpu or is_wanted else NO_BACKBONE


def suggest(config: ForecastConfig, path: str) -> str:
    dataset, _ = survey(config.data)
    lengths = [series.rows for series in dataset.series]
    if max(lengths) < _FEWEST_BARS:
        cause = f"the longest series has {max(lengths)} bars, too few to train and test on"
        raise InputError(
            cause, place="data.path", fix=f"export a longer history: at least {_FEWEST_BARS} bars, better thousands"
        )
    lookback, horizon = choose_windows(dataset.bar_size, lengths)
    typed, start = _typed(config), choose_start(config)
    lines: list[tuple[str, str, object, str]] = [  # (section, key, value, comment); whatever was typed wins
        (
            "data",
            "lookback",
            lookback,
            "bars that the model sees" + "; short histories use the first" * isinstance(lookback, list),
        ),
        ("data", "horizon", horizon, "bars that it forecasts"),
        ("predictor", "init", start, _STARTS.get(start, "a Hub id, a folder, or scratch:PRESET")),
    ]
    if "split" not in config.data.model_fields_set:
        lines.append(("data", "split", _SPLIT, "the newest dates weigh the networks, and test the result"))
    sections: dict[str, list[str]] = {"data": [f"  path: {path}"], "predictor": []}
    for section, key, value, comment in lines:
        sections[section].append(_commented(f"{key}: {_yaml(typed.pop(f'{section}.{key}', value))}", comment))
    if (spare := unused_columns(dataset)[:_MOST_CANDIDATES]) and not config.data.covariates:
        about = "not used yet; move any that are known ahead to `known`"
        sections["data"].append(_commented(f"# covariates: {_yaml({'past': spare})}", about))
    sections["predictor"] += [_commented(f"# init: {init}", what) for init, what in _STARTS.items() if init != start]
    if start != NO_BACKBONE:  # not written out, so that they still follow `init` when the user changes that
        sections["predictor"].append("  # steps and learning_rate follow init unless you set them")
    others = apply_overrides({}, typed)
    for section, text in sections.items():
        text += [f"  {key}: {_yaml(value)}" for key, value in others.pop(section, {}).items()]
    text = [f"# {notes(dataset)['summary']}. `stagetune inspect` shows how they are read."]
    text += [line for section, body in sections.items() for line in (f"{section}:", *body)]
    return "\n".join([*text, *(f"{key}: {_yaml(value)}" for key, value in others.items())]) + "\n"


def _commented(line: str, comment: str) -> str:
    return f"  {line:<35}  # {comment}"


def _typed(config: ForecastConfig) -> dict[str, Any]:
    """The settings that were given to `init`, which the config must keep."""
    plain: dict[str, Any] = {"name": "data", "data": {"path": config.data.path}}
    plain["predictor"] = {"init": config.predictor.init}
    if config.tokenizer and config.tokenizer.init != _default_tokenizer(plain):
        plain["tokenizer"] = {"init": config.tokenizer.init}
    defaults = flatten(ForecastConfig.model_validate(plain))
    typed = {key: value for key, value in flatten(config).items() if value not in (None, defaults.get(key))}
    typed |= {
        f"data.{key}": getattr(config.data, key) for key in {"lookback", "horizon"} & config.data.model_fields_set
    }
    return typed | ({"tokenizer.init": plain["tokenizer"]["init"]} if "tokenizer" in plain else {})


def _default_tokenizer(settings: dict[str, Any]) -> str | None:
    try:
        return ForecastConfig.model_validate(settings).parts["tokenizer"].init
    except ValueError:
        return None


def _yaml(value: Any) -> str:
    plain = json.loads(json.dumps(value))
    return yaml.safe_dump([plain], default_flow_style=True, allow_unicode=True, width=10_000, sort_keys=False).strip()[
        1:-1
    ]
