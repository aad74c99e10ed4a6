"""The translation recipe's stages."""

from collections.abc import Mapping
from typing import ClassVar

from stagetune.training.pipeline.scores import Metric
from stagetune.training.pipeline.stage import Stage, Stages, after
from stagetune.training.sources.resolver import Resolver
from stagetune.training.sources.source import Source
from stagetune.training.text.recipe import TextRecipe, with_a_past
from stagetune.training.text.translation.config import TranslationConfig
from stagetune.training.text.translation.folder import RECIPE_NAME, check_card


class TranslationRecipe(TextRecipe[TranslationConfig]):
    name = RECIPE_NAME
    config_type = TranslationConfig
    rank_entry = f"{__package__}.evaluate:rank"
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

    def stages(
        self, config: TranslationConfig, data: Mapping[str, Source], resolver: Resolver, parent: Source | None
    ) -> Stages:
        init = parent or resolver.model(config.predictor.init, "predictor.init")
        if not (parent or init.preset):  # without fetching the weights, so that `plan` can say so
            small_files = resolver.model(config.predictor.init, "predictor.init", weights=False).folder
            assert small_files is not None
            check_card(small_files(), "predictor.init")
        reading = ("data", "!data.path", "!data.max_length", *config.data.split.keys_read())
        tokenizing = (("tokenizer",), after("cache-data")) if init.preset else ((), {"init": init})
        training = {**after("build-buckets", "finetune-tokenizer"), "init": init}
        scoring = {"model": "finetune-predictor", **after("cache-data"), **with_a_past(init=init)}
        initial = Stage(self.entry("folder:copy_starting_model"), 3, inputs={"init": init})
        return Stages(
            cache_data=self.caching(data, *reading, version=4),
            finetune_tokenizer=Stage(self.entry("tokenizer:finetune_tokenizer"), 1, *tokenizing),
            build_buckets=Stage(
                self.entry("buckets:build_buckets"),
                3,
                ("data.max_length",),
                {**after("cache-data", "finetune-tokenizer"), **with_a_past(init=init)},
            ),
            probe_batch_size=self.probing(training, version=1),
            finetune_predictor=self.training(training, version=3),
            validate=self.validating(scoring, version=4),
            initial=None if parent or init.preset else initial,
        )


RECIPE = TranslationRecipe()
