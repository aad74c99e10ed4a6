"""A config as a retraining policy: what it would have been on an earlier day, and what its results depend on."""

from dataclasses import replace

from stagetune.training.base.hashing import digest_json
from stagetune.training.config.select import select
from stagetune.training.forecasting.commands.replay.folds import replay_name
from stagetune.training.forecasting.config import ForecastConfig, forecast_config
from stagetune.training.forecasting.model.delivery import Delivery
from stagetune.training.forecasting.stages.sources import covariate_sources
from stagetune.training.pipeline.plan import Plan
from stagetune.training.pipeline.stage import Stage, after
from stagetune.training.sources.source import Source

_FORECAST = Stage(
    f"{__package__}.stretch:forecast_stretch",
    version=5,
    reads=("data", "!data.path", "!data.covariates"),
    inputs=after("cache-data"),
    torchrun=True,
    name="forecast-stretch",
)


def forecast_stage(plan: Plan) -> Stage:
    """Without its model and its covariates. A file of closed days is an input, so that its content counts."""
    if not (calendar := sources_of(plan, whole=True).get("calendar")):
        return _FORECAST
    return replace(
        _FORECAST, reads=(*_FORECAST.reads, "!data.calendar"), inputs={**_FORECAST.inputs, "calendar": calendar}
    )


def sources_of(plan: Plan, whole: bool = False) -> dict[str, Source]:
    """Those beside the bars. `whole` names them by all their content, whatever `data.until` says."""
    config = forecast_config(plan.config)
    uncut = config.model_copy(update={"data": config.data.model_copy(update={"until": None})})
    return covariate_sources(uncut if whole else config, plan.data["data"], plan.resolver)


def training_digest(plan: Plan) -> str:
    """Of all the data that a run of this plan learns from."""
    return " ".join([plan.data_digest, *(source.digest for source in sources_of(plan).values())])


def as_of(config: ForecastConfig, until: str) -> ForecastConfig:
    """Under the replay's own name, and with nothing that reaches outside the store or reads today's date."""
    data = config.data.model_copy(update={"until": until})
    return config.model_copy(
        update={"name": replay_name(config.name), "data": data, "deliver": Delivery(), "schedule": None}
    )


def policy_digest(plan: Plan) -> str:
    """All that decides a fold, apart from the bars: each stage's code, settings and starting models, and the gate."""
    stages = [
        [
            stage.name,
            stage.version,
            select(plan.config, (*stage.reads, "!data.until")),
            [given.digest for given in stage.inputs.values() if isinstance(given, Source) and given.files is None],
        ]
        for stage in plan.stages(None).by_name().values()
    ]
    return digest_json([stages, select(plan.config, ("warm_start", "promote"))])
