"""The translation recipe's stages, and its part in each command."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from stagetune.training.pipeline.recipe import Findings, Finished, Inspection, LoadedModel, PredictRequest, Recipe
from stagetune.training.pipeline.scores import Comparison, Metric
from stagetune.training.pipeline.sources.resolver import Resolver
from stagetune.training.pipeline.sources.source import Source
from stagetune.training.pipeline.stage import Stage, Stages, after, probe_keys, training_keys
from stagetune.training.text.translation.config import TranslationConfig
from stagetune.training.text.translation.data.layout import roles
from stagetune.training.text.translation.folder import RECIPE_NAME

_PACKAGE = __name__.rpartition(".")[0]


class TranslationRecipe(Recipe[TranslationConfig]):
    name = RECIPE_NAME
    config_type = TranslationConfig
    tokenizes_first = True
    metrics: ClassVar[Mapping[str, Metric]] = {
        "bleu": Metric("BLEU", "word n-grams shared with the reference, 0 to 100", ".1f", higher_is_better=True),
        "chrf": Metric("chrF", "character n-grams shared with the reference, 0 to 100", ".1f", higher_is_better=True),
        "loss": Metric("Loss", "nats a reference token", ".3f", higher_is_better=False, comparable=False),
        "accuracy": Metric(
            "Token accuracy", "reference tokens guessed from those before", ".1%", True, comparable=False
        ),
    }
    baseline_label = "copying the source"
    predict_options = frozenset({"beam", "greedy", "length_penalty", "max_new_tokens", "device"})

    def data(self, config: TranslationConfig, resolver: Resolver) -> dict[str, Source]:
        return {role: resolver.files(path, keep=keep) for role, (path, keep) in roles(config.data).items()}

    def stages(
        self, config: TranslationConfig, data: Mapping[str, Source], resolver: Resolver, parent: Source | None
    ) -> Stages:
        init = parent or resolver.model(config.predictor.init, "predictor.init")
        reading = ("data", "!data.path", "!data.max_length", *config.data.split.keys_with_paths())
        tokenizing = (("tokenizer",), after("cache-data")) if init.preset else ((), {"init": init})
        training = {**after("build-buckets", "finetune-tokenizer"), "init": init}
        scoring = {"model": "finetune-predictor", **after("cache-data")}
        initial = Stage(f"{_PACKAGE}.folder:copy_starting_model", 1, inputs={"init": init})
        return Stages(
            cache_data=Stage(f"{_PACKAGE}.data.cache:cache_data", 2, reading, data),
            finetune_tokenizer=Stage(f"{_PACKAGE}.tokenizer:finetune_tokenizer", 1, *tokenizing),
            build_buckets=Stage(
                f"{_PACKAGE}.data.shards:build_buckets",
                2,
                ("data.max_length",),
                after("cache-data", "finetune-tokenizer"),
            ),
            probe_batch_size=Stage(
                f"{_PACKAGE}.objective:probe_batch_size", 1, probe_keys("predictor"), training, torchrun=True
            ),
            finetune_predictor=Stage(
                f"{_PACKAGE}.objective:finetune_predictor",
                2,
                training_keys("predictor"),
                training,
                torchrun=True,
            ),
            validate=Stage(f"{_PACKAGE}.evaluate:validate", 2, ("validate",), scoring, torchrun=True),
            initial=None if parent or init.preset else initial,
        )

    def compare(self, challenger: Path, incumbent: Path) -> Comparison:
        import numpy as np

        from stagetune.training.text.translation.metrics import STATISTICS_FILE, compare

        return compare(np.load(challenger / STATISTICS_FILE), np.load(incumbent / STATISTICS_FILE))

    def findings(self, run: Finished[TranslationConfig]) -> Findings:
        from stagetune.training.text.translation.findings import findings

        return findings(run)

    def inspect(self, config: TranslationConfig) -> Inspection:
        from stagetune.training.text.translation.findings import inspect

        return inspect(config.data)

    def suggest(self, config: TranslationConfig, path: str) -> str:
        from stagetune.training.text.translation.starter import suggest

        return suggest(config, path)

    def write_demo(self, folder: Path) -> Path:
        from stagetune.training.text.translation.demo import write_demo

        return write_demo(folder)

    def load(self, model: Path, device: str = "auto") -> LoadedModel:
        from stagetune.training.engine.world import resolve_device
        from stagetune.training.text.translation.translator import Translator

        return Translator(model, resolve_device(device))

    def predict(self, model: Path, request: PredictRequest) -> None:
        from stagetune.training.text.translation.predict import predict

        predict(model, request)


RECIPE = TranslationRecipe()
