"""Forecasts of price bars, by a network of any family."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from stagetune.training.base.errors import InputError
from stagetune.training.config.select import select
from stagetune.training.forecasting.commands.options import Options
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.families import FAMILIES, family_of
from stagetune.training.forecasting.reading.price_files import is_price_file
from stagetune.training.forecasting.reading.results import holds_results, protect_prices
from stagetune.training.forecasting.reading.settings import READER_VERSION, READING_KEYS
from stagetune.training.forecasting.scoring.metrics import METRICS
from stagetune.training.forecasting.stages.sources import covariate_sources, covariates_stage
from stagetune.training.forecasting.stages.succession import BarSuccession
from stagetune.training.pipeline.parts import Commentary, Findings, Finished, Freshness, Outputs
from stagetune.training.pipeline.plan import Plan
from stagetune.training.pipeline.recipe import Inspection, LoadedModel, PredictRequest, Recipe
from stagetune.training.pipeline.scores import JOINT, Comparison, Metric, Scores
from stagetune.training.pipeline.stage import COVARIATES, PROMOTE, Stage, Stages, after, probe_keys, training_keys
from stagetune.training.sources.resolver import Resolver
from stagetune.training.sources.source import Source

_HERE = "stagetune.training.forecasting"
_CUTOFF, _FAMILY = "predictor.cutoff", "predictor.family"


class _Commentary(Commentary[ForecastConfig]):
    def warnings(self, run: Finished[ForecastConfig]) -> list[str]:
        from stagetune.training.forecasting.stages.caveats import warnings

        return warnings(run)

    def harmless(self, run: Finished[ForecastConfig]) -> dict[str, str]:
        from stagetune.training.forecasting.stages.caveats import harmless

        return harmless(run)

    def freshness(self, run: Finished[ForecastConfig], served: Callable[[], Path]) -> Freshness:
        from stagetune.training.forecasting.commands.freshness import freshness

        return freshness(run, served())

    def introduce(self, model: Path, scores: Scores | None) -> str:
        from stagetune.training.forecasting.commands.predict.caveats import introduction

        return introduction(model, scores)


class _Outputs(Outputs[ForecastConfig]):
    may_lie_among_data = True

    def protect(
        self, outputs: Sequence[Path | None], inputs: Sequence[str | Path], config: ForecastConfig | None
    ) -> None:
        protect_prices(outputs, inputs, config)

    def deliver(self, run: Finished[ForecastConfig]) -> list[str]:
        from stagetune.training.forecasting.model.delivery import deliver

        wanted = run.config.deliver
        return deliver(run.folder("calibrate"), wanted, run.config) if wanted.tokenizer or wanted.predictor else []


class Forecasting(Recipe[ForecastConfig]):
    name = "forecast"
    config_type = ForecastConfig
    succession = BarSuccession()
    commentary = _Commentary()
    outputs = _Outputs()
    baseline_label = "a random walk"
    test_label = "test bars"
    rank_entry = f"{_HERE}.stages.validate:rank"
    other_contenders: ClassVar[Mapping[str, tuple[str, str]]] = {
        "volatility": ("Volatility model", "the volatility model"),
        "statistical": ("Statistical model", "the statistical model"),
        "head": ("With the head", "the statistical model with the head"),
        "network": ("Network alone", "the network alone"),
    }
    predict_options = frozenset({*Options.model_fields, "at", "plot", "save_paths", "record", "device"})
    metrics: ClassVar[Mapping[str, Metric]] = {
        **METRICS,
        JOINT: Metric("Joint loss", "pinball loss over the baseline's, averaged over the targets", ".4f", False),
        **{name: metric for family in FAMILIES.values() for name, metric in family.metrics.items()},
    }

    def data(self, config: ForecastConfig, resolver: Resolver) -> dict[str, Source]:
        is_output = partial(holds_results, settings=config.data)
        source = resolver.files(config.data.path, keep=is_price_file, is_output=is_output)
        if config.data.until:  # so that no key, parent or version depends on later bars
            from stagetune.training.forecasting.reading.read import digest_of_bars

            question = [READER_VERSION, source.digest, select(config, READING_KEYS)]
            digest = resolver.remembered(question, partial(digest_of_bars, source.files or (), config.data))
            source = replace(source, digest=digest)
        return {"data": source}

    def stages(
        self, config: ForecastConfig, data: Mapping[str, Source], resolver: Resolver, parent: Source | None
    ) -> Stages:
        predictor = _start(config, "predictor", resolver, parent) if config.parts else {}
        tokenizer = _start(config, "tokenizer", resolver, parent) if config.tokenizer else {}
        windows = after("cache-data", "build-buckets")
        sources = covariate_sources(config, data["data"], resolver)
        has_covariates = bool(config.data.extra.names or config.data.calendar)
        covariates = after(COVARIATES) if has_covariates else {}
        backbone = {part: f"finetune-{part}" for part in config.parts}
        gives = FAMILIES[config.predictor.family].gives
        of_backbone = covariates if FAMILIES[config.predictor.family].reads_covariates(config.predictor.init) else {}
        is_read = gives == "view" and config.head.views
        targets = ["data.targets"] if gives == "targets" else []  # which also sets its keys apart from older ones
        head = Stage(
            f"{_HERE}.stages.finetune_head:finetune_head",
            version=1,
            reads=("seed", "head", "data.targets", *([_FAMILY] if is_read else [])),
            inputs={**windows, **covariates, **(backbone if is_read else {})},
            torchrun=True,
            needless="" if config.head.trains else "head.steps is 0",
        )
        reading = ("data.timezone", "data.adjust", "data.jumps")
        calibrate = Stage(
            f"{_HERE}.stages.calibrate:calibrate",
            version=6,
            reads=("seed", "calibrate", "validate.origins", "data.targets", *reading, _CUTOFF, _FAMILY),
            inputs={**windows, **covariates, **backbone, **({} if head.needless else {"head": "finetune-head"})},
            torchrun=True,
        )
        validate = Stage(
            f"{_HERE}.stages.validate:validate",
            version=12,
            reads=("seed", "validate"),
            inputs={**windows, **covariates, "model": "calibrate"},
            torchrun=True,
        )
        buckets = Stage(
            f"{_HERE}.stages.build_buckets:build_buckets",
            version=3,
            reads=("data.lookback", "data.horizon", "data.clip", "data.split", "data.train_window"),
            inputs=after("cache-data"),
        )
        refit = Stage(
            f"{_HERE}.stages.refit:refit",
            version=4,
            reads=(*buckets.reads, *training_keys("predictor"), "head", *calibrate.reads),
            inputs={**after("cache-data"), **covariates, "model": PROMOTE},
            torchrun=True,
        )
        is_pretrained = config.parts and not parent and all(part.pretrained for part in config.parts.values())
        without_backbone = "" if config.parts else "predictor.init is none"
        return Stages(
            cache_data=Stage(f"{_HERE}.stages.cache_data:cache_data", READER_VERSION, READING_KEYS, inputs=data),
            build_buckets=buckets,
            choose_covariates=covariates_stage("choose_covariates", sources) if has_covariates else None,
            probe_batch_size=Stage(
                f"{_HERE}.stages.finetune:probe_batch_size",
                version=1,
                reads=(*probe_keys("tokenizer"), *probe_keys("predictor"), f"!{_CUTOFF}", *targets),
                inputs={**windows, **of_backbone, **tokenizer, **predictor},
                torchrun=True,
                needless=without_backbone,
            ),
            finetune_tokenizer=Stage(
                f"{_HERE}.stages.finetune:finetune_tokenizer",
                version=2,
                reads=(*training_keys("tokenizer"), _FAMILY),
                inputs={**windows, **tokenizer},
                torchrun=True,
                needless="" if config.tokenizer else without_backbone or "this family has no tokenizer",
            ),
            finetune_predictor=Stage(
                f"{_HERE}.stages.finetune:finetune_predictor",
                version=2,
                reads=(*training_keys("predictor"), f"!{_CUTOFF}", *targets),
                inputs={
                    **windows,
                    **of_backbone,
                    **(after("finetune-tokenizer") if config.tokenizer else {}),
                    **predictor,
                },
                torchrun=True,
                needless=without_backbone,
            ),
            finetune_head=head,
            calibrate=calibrate,
            validate=validate,
            initial=replace(calibrate, inputs={**windows, **covariates, **tokenizer, **predictor})
            if is_pretrained
            else None,
            refit=refit if config.promote.refit else None,
        )

    def compare(self, challenger: Path, incumbent: Path) -> Comparison:
        from stagetune.training.forecasting.scoring.evaluation import compare

        return compare(challenger, incumbent)

    def findings(self, run: Finished[ForecastConfig]) -> Findings:
        from stagetune.training.forecasting.stages.report import findings

        return findings(run)

    def inspect(self, config: ForecastConfig) -> Inspection:
        from stagetune.training.forecasting.commands.inspect import inspect

        return inspect(config.data)

    def suggest(self, config: ForecastConfig, path: str) -> str:
        from stagetune.training.forecasting.commands.init import suggest

        return suggest(config, path)

    def import_config(
        self, document: Mapping[str, Any], overrides: Mapping[str, Any], file: Path
    ) -> dict[str, Any] | None:
        return next(
            filter(None, (family.import_config(document, overrides, file) for family in FAMILIES.values())), None
        )

    def write_demo(self, folder: Path) -> Path:
        from stagetune.training.forecasting.commands.demo import write_demo

        return write_demo(folder)

    def load(self, model: Path, device: str = "auto") -> LoadedModel:
        from stagetune.training.forecasting.commands.predict.loaded import ForecastModel

        return ForecastModel(model, device)

    def load_for(self, config: ForecastConfig, model: Path, device: str, version: int) -> LoadedModel:
        from stagetune.training.forecasting.commands.predict.loaded import ForecastModel

        return ForecastModel(model, device, config.data.model_dump(exclude_unset=True), version, config.promote.max_age)

    def predict(self, model: Path, request: PredictRequest) -> None:
        from stagetune.training.forecasting.commands.predict.command import predict

        predict(
            model, request, Plan(self, request.config) if request.config and request.options.get("record") else None
        )


def _start(config: ForecastConfig, part: str, resolver: Resolver, parent: Source | None) -> dict[str, Source]:
    """The input that a part's training starts from."""
    if parent:
        return {"parent": parent}
    init = config.parts[part].init
    try:
        return {part: resolver.model(init, f"{part}.init")}
    except InputError as error:
        if not Path(init).is_absolute() and (alternatives := family_of(init).alternatives):
            error.fix = f"{error.fix}. {alternatives}"
        raise


RECIPE = Forecasting()
