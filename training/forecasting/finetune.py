"""The stages that train: the probe, the tokenizer and the predictor."""

from pathlib import Path
from typing import Any

from stagetune.training.engine.objective import Objective
from stagetune.training.engine.probe import probe
from stagetune.training.engine.trainer import train
from stagetune.training.engine.world import World
from stagetune.training.forecasting.bars.cache import Bars
from stagetune.training.forecasting.config import KronosConfig, ModelTraining
from stagetune.training.forecasting.families.kronos.model.files import load_tokenizer, part_folder
from stagetune.training.forecasting.families.kronos.objective import Material, PredictorObjective, TokenizerObjective
from stagetune.training.forecasting.lineage import Lineage
from stagetune.training.forecasting.windows.batches import HELD_OUT_WINDOWS, Windows
from stagetune.training.forecasting.windows.index import Layout
from stagetune.training.pipeline.config.schema import Training
from stagetune.training.pipeline.job import Job


def objectives(job: Job[KronosConfig], world: World) -> dict[str, tuple[Objective[Any, Any], Training]]:
    """Both objectives, before either has trained."""
    config = job.config
    tokenizer = TokenizerObjective(_material(job, world, "tokenizer", config.tokenizer))
    predictor = PredictorObjective(_material(job, world, "predictor", config.predictor), tokenizer.build_model())
    return {"tokenizer": (tokenizer, config.tokenizer), "predictor": (predictor, config.predictor)}


def probe_batch_size(job: Job[KronosConfig], world: World) -> None:
    probe(job, world, objectives(job, world))


def finetune_tokenizer(job: Job[KronosConfig], world: World) -> None:
    settings = job.config.tokenizer
    _finetune(job, world, TokenizerObjective(_material(job, world, "tokenizer", settings)), settings, "tokenizer")


def finetune_predictor(job: Job[KronosConfig], world: World) -> None:
    settings = job.config.predictor
    tokenizer = load_tokenizer(job.inputs["finetune-tokenizer"])
    objective = PredictorObjective(_material(job, world, "predictor", settings), tokenizer)
    _finetune(job, world, objective, settings, "predictor")


def _material(job: Job[KronosConfig], world: World, section: str, settings: ModelTraining) -> Material:
    bars, buckets = Bars(job.inputs["cache-data"]), job.inputs["build-buckets"]
    held_out = Windows(bars, buckets, "validation", HELD_OUT_WINDOWS)
    return Material(Windows(bars, buckets, "train"), held_out, world.device, *_start(job, section, settings))


def _start(job: Job[KronosConfig], section: str, settings: ModelTraining) -> tuple[Path | str, bool]:
    """The starting model, and whether its weights are to be drawn afresh."""
    return (job.inputs["parent"], False) if "parent" in job.inputs else (job.start(section), settings.fresh)


def _finetune(
    job: Job[KronosConfig], world: World, objective: Objective[Any, Any], settings: ModelTraining, section: str
) -> None:
    start, fresh = _start(job, section, settings)
    lineage = Lineage.read(part_folder(start, section)) if isinstance(start, Path) and not fresh else Lineage()
    if settings.trains:
        periods = Layout.read(job.inputs["build-buckets"]).periods
        lineage |= Lineage(trained_until=periods["train"].last, used_until=periods["validation"].last)
    train(job, world, objective, settings, section)
    if world.is_main:
        lineage.write(job.output)
