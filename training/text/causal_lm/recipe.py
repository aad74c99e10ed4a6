"""The causal-lm recipe's stages."""

from collections.abc import Mapping
from typing import ClassVar

from stagetune.training.pipeline.scores import Metric
from stagetune.training.pipeline.sources.resolver import Resolver
from stagetune.training.pipeline.sources.source import Source
from stagetune.training.pipeline.stage import Stage, Stages, probe_keys, training_keys
from stagetune.training.text.causal_lm.config import NAME, CausalLMConfig
from stagetune.training.text.recipe import TextRecipe

_TRUST = "predictor.trust_remote_code"


class CausalLM(TextRecipe[CausalLMConfig]):
    name = NAME
    config_type = CausalLMConfig
    metrics: ClassVar[Mapping[str, Metric]] = {
        "bits_per_byte": Metric(
            "Bits per byte", "how surprising the held-out text is; fair between tokenizers", ".3f", False
        ),
        "loss": Metric("Loss", "nats a token; depends on the tokenizer", ".3f", False, comparable=False),
        "perplexity": Metric("Perplexity", "e to the power of the loss", ".2f", False, comparable=False),
    }
    baseline_label = "byte trigram counts"
    predict_options = frozenset(
        {
            "max_new_tokens",
            "temperature",
            "top_p",
            "top_k",
            "greedy",
            "seed",
            "max_context",
            "device",
            "trust_remote_code",
        }
    )

    def stages(
        self, config: CausalLMConfig, data: Mapping[str, Source], resolver: Resolver, parent: Source | None
    ) -> Stages:
        assert config.tokenizer.init is not None
        init = parent or resolver.model(config.predictor.init, "predictor.init")
        own_tokenizer = parent is not None or config.tokenizer.init == config.predictor.init
        tokenizer = init if own_tokenizer else resolver.model(config.tokenizer.init, "tokenizer.init", weights=False)
        training: dict[str, str | Source] = {"tokens": "finetune-tokenizer", "buckets": "build-buckets", "init": init}
        initial = Stage(
            self.entry("model:prepare_initial"),
            version=1,
            reads=("data.context", _TRUST),
            inputs={"init": init, "tokenizer": tokenizer},
            name="prepare-initial",
        )
        return Stages(
            cache_data=Stage(
                self.entry("data.corpus:cache_data"),
                version=1,
                reads=("data.text_field", "data.encoding", "data.split", *config.data.split.keys_with_paths()),
                inputs=data,
            ),
            finetune_tokenizer=Stage(
                self.entry("tokenizer:finetune_tokenizer"),
                version=1,
                reads=("tokenizer.vocab_size", _TRUST),
                inputs={"text": "cache-data", "tokenizer": tokenizer},
            ),
            build_buckets=Stage(
                self.entry("data.buckets:build_buckets"),
                version=1,
                reads=("data.context", "data.weights"),
                inputs={"tokens": "finetune-tokenizer"},
            ),
            probe_batch_size=Stage(
                self.entry("objective:probe_batch_size"),
                version=1,
                reads=probe_keys("predictor"),
                inputs=training,
                torchrun=True,
            ),
            finetune_predictor=Stage(
                self.entry("objective:finetune_predictor"),
                version=2,
                reads=training_keys("predictor"),
                inputs=training,
                torchrun=True,
            ),
            validate=Stage(
                self.entry("evaluate:validate"),
                version=1,
                reads=("validate", "data.weights", _TRUST),
                inputs={"text": "cache-data", "model": "finetune-predictor"},
                torchrun=True,
            ),
            initial=None if parent or init.preset else initial,
        )


RECIPE = CausalLM()
