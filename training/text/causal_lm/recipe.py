"""The causal-lm recipe's stages."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import astuple
from itertools import chain
from pathlib import Path
from typing import ClassVar

from stagetune.training.base.errors import InputError
from stagetune.training.pipeline.card import ADAPTER_CONFIG
from stagetune.training.pipeline.recipe import Inspection, LoadedModel
from stagetune.training.pipeline.scores import Metric
from stagetune.training.pipeline.stage import Stage, Stages
from stagetune.training.sources.resolver import Resolver
from stagetune.training.sources.source import Source
from stagetune.training.text.causal_lm.config import ANSWER_METRICS, NAME, CausalLMConfig, Sampling
from stagetune.training.text.recipe import Inputs, TextRecipe, with_a_past

_TRUST = "predictor.trust_remote_code"


class CausalLM(TextRecipe[CausalLMConfig]):
    name = NAME
    config_type = CausalLMConfig
    rank_entry = f"{__package__}.evaluate:rank"
    metrics: ClassVar[Mapping[str, Metric]] = {
        "bits_per_byte": Metric(
            "Bits per byte", "the loss on held-out text, or on a chat's answers; fair between tokenizers", ".3f", False
        ),
        "loss": Metric("Loss", "nats a token; depends on the tokenizer", ".3f", False, comparable=False),
        "perplexity": Metric("Perplexity", "e to the power of the loss", ".2f", False, comparable=False),
        **ANSWER_METRICS,
    }
    baseline_label = "byte trigram counts"
    predict_options = frozenset({*Sampling.model_fields, "device", "trust_remote_code"})

    def completed(self, config: CausalLMConfig, resolver: Resolver | None = None) -> CausalLMConfig:
        config = self._holding_out(config)
        if config.data.format == "text" or config.leaves_nothing_to_the_data:
            return config
        from stagetune.training.text.causal_lm.chat_defaults import Survey, completed

        files = self._files(config)

        def look() -> str:
            return json.dumps(astuple(Survey.of(config.data, chain(*files.values()))))

        if resolver is None:
            found = look()
        else:
            digests = sorted(file.digest for it in self.data(config, resolver).values() for file in it.files or ())
            reading = config.data.model_dump(include={"text_field", "format", "ignore", "encoding"})
            found = resolver.remembered(["survey", digests, reading], look)
        survey = Survey(*json.loads(found))
        return completed(config, survey) if survey.chats else config

    def inspect(self, config: CausalLMConfig) -> Inspection:
        from stagetune.training.text.causal_lm.inspection import inspect

        config = self.completed(config) if config.names_a_model else self._holding_out(config)
        return inspect(config, self._files(config))

    def load_for(self, config: CausalLMConfig, model: Path, device: str, version: int) -> LoadedModel:
        from stagetune.training.text.causal_lm.predict import Generator

        return Generator(model, device, config.data.ignore)

    def stages(
        self, config: CausalLMConfig, data: Mapping[str, Source], resolver: Resolver, parent: Source | None
    ) -> Stages:
        base = _base(config, resolver, is_optional=parent is not None)
        init, tokenizer = (parent, parent) if parent else base or (None, None)
        assert init is not None and tokenizer is not None
        training: Inputs = {"tokens": "finetune-tokenizer", "buckets": "build-buckets", "init": init}
        initial, past = None, with_a_past(init=init)
        if base and not base[0].preset:  # after a warm start too, so that what has been forgotten shows
            past |= with_a_past(base=base[0] if parent else None)
            initial = Stage(
                self.entry("model:prepare_initial"),
                version=2,
                reads=("data.context", _TRUST),
                inputs={"init": base[0], "tokenizer": base[1], "text": "cache-data"},
                name="prepare-initial",
            )
        split = config.data.split.keys_read()
        reading = ("data.text_field", "data.format", "data.ignore", "data.encoding", *split)
        scoring: Inputs = {"text": "cache-data", "model": "finetune-predictor", **past}
        return Stages(
            cache_data=self.caching(data, *reading, version=4),
            finetune_tokenizer=Stage(
                self.entry("preparation:finetune_tokenizer"),
                version=3,
                reads=("tokenizer.vocab_size", _TRUST),
                inputs={"text": "cache-data", "tokenizer": tokenizer, **with_a_past(init=init)},
            ),
            build_buckets=Stage(
                self.entry("preparation:build_buckets"),
                version=1,
                reads=("data.context", "data.weights"),
                inputs={"tokens": "finetune-tokenizer"},
            ),
            probe_batch_size=self.probing(training, "data.loss", version=1),
            finetune_predictor=self.training(training, "data.loss", version=3),
            validate=self.validating(scoring, "data.weights", _TRUST, *split, version=6),
            initial=initial,
        )

    def finish_export(self, model: Path, copy: Path, dtype: str | None, adapter: bool) -> None:
        from stagetune.training.text.causal_lm import portable

        if adapter:
            portable.copy_tokenizer(model, copy)
            if (generation := model / "generation_config.json").is_file():
                shutil.copyfile(generation, copy / generation.name)
            with portable.editing(copy / ADAPTER_CONFIG) as settings:
                settings["task_type"] = "CAUSAL_LM"
        else:  # for a model that an earlier release stored
            portable.mend_tokenizer(copy)
            portable.mend_config(copy)
        super().finish_export(model, copy, dtype, adapter=False)


def _base(config: CausalLMConfig, resolver: Resolver, is_optional: bool) -> tuple[Source, Source] | None:
    """The model that the config names, and its tokenizer. A warm start can go on without them."""
    assert config.tokenizer.init is not None
    try:
        model = resolver.model(config.predictor.init, "predictor.init")
        if config.tokenizer.init == config.predictor.init:
            return model, model
        return model, resolver.model(config.tokenizer.init, "tokenizer.init", weights=False)
    except InputError:
        if is_optional:
            return None
        raise


RECIPE = CausalLM()
