"""What the pipeline knows of the causal-lm recipe."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from stagetune.training.pipeline.recipe import Findings, Finished, Inspection, LoadedModel, PredictRequest, Recipe
from stagetune.training.pipeline.scores import Comparison, Metric
from stagetune.training.pipeline.sources.resolver import Resolver
from stagetune.training.pipeline.sources.source import Source
from stagetune.training.pipeline.stage import Stage, Stages, probe_keys, training_keys
from stagetune.training.text.causal_lm.config import NAME, CausalLMConfig
from stagetune.training.text.causal_lm.data.sources import roles

_HERE = "stagetune.training.text.causal_lm"
_TRUST = "predictor.trust_remote_code"


class CausalLM(Recipe[CausalLMConfig]):
    name = NAME
    config_type = CausalLMConfig
    tokenizes_first = True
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

    def data(self, config: CausalLMConfig, resolver: Resolver) -> dict[str, Source]:
        return {role: resolver.files(*locations, keep=keep) for role, (locations, keep) in roles(config.data).items()}

    def stages(
        self, config: CausalLMConfig, data: Mapping[str, Source], resolver: Resolver, parent: Source | None
    ) -> Stages:
        assert config.tokenizer.init is not None
        init = parent or resolver.model(config.predictor.init, "predictor.init")
        own_tokenizer = parent is not None or config.tokenizer.init == config.predictor.init
        tokenizer = init if own_tokenizer else resolver.model(config.tokenizer.init, "tokenizer.init", weights=False)
        training: dict[str, str | Source] = {"tokens": "finetune-tokenizer", "buckets": "build-buckets", "init": init}
        initial = Stage(
            f"{_HERE}.model:prepare_initial",
            version=1,
            reads=("data.context", _TRUST),
            inputs={"init": init, "tokenizer": tokenizer},
            name="prepare-initial",
        )
        return Stages(
            cache_data=Stage(
                f"{_HERE}.data.corpus:cache_data",
                version=1,
                reads=("data.text_field", "data.encoding", "data.split", *config.data.split.keys_with_paths()),
                inputs=data,
            ),
            finetune_tokenizer=Stage(
                f"{_HERE}.tokenizer:finetune_tokenizer",
                version=1,
                reads=("tokenizer.vocab_size", _TRUST),
                inputs={"text": "cache-data", "tokenizer": tokenizer},
            ),
            build_buckets=Stage(
                f"{_HERE}.data.mix:build_buckets",
                version=1,
                reads=("data.context", "data.weights"),
                inputs={"tokens": "finetune-tokenizer"},
            ),
            probe_batch_size=Stage(
                f"{_HERE}.objective:probe_batch_size",
                version=1,
                reads=probe_keys("predictor"),
                inputs=training,
                torchrun=True,
            ),
            finetune_predictor=Stage(
                f"{_HERE}.objective:finetune_predictor",
                version=2,
                reads=training_keys("predictor"),
                inputs=training,
                torchrun=True,
            ),
            validate=Stage(
                f"{_HERE}.evaluate:validate",
                version=1,
                reads=("validate", "data.weights", _TRUST),
                inputs={"text": "cache-data", "model": "finetune-predictor"},
                torchrun=True,
            ),
            initial=None if parent or init.preset else initial,
        )

    def compare(self, challenger: Path, incumbent: Path) -> Comparison:
        from stagetune.training.text.causal_lm.scoring import Results, compare_columns

        return compare_columns(Results.read(challenger).column("nats"), Results.read(incumbent).column("nats"))

    def findings(self, run: Finished[CausalLMConfig]) -> Findings:
        from stagetune.training.text.causal_lm.findings import findings

        return findings(run)

    def inspect(self, config: CausalLMConfig) -> Inspection:
        from stagetune.training.text.causal_lm.inspection import inspect

        return inspect(config)

    def suggest(self, config: CausalLMConfig, path: str) -> str:
        from stagetune.training.text.causal_lm.inspection import suggest

        return suggest(config, path)

    def write_demo(self, folder: Path) -> Path:
        from stagetune.training.text.causal_lm.demo import write_demo

        return write_demo(folder)

    def load(self, model: Path, device: str = "auto") -> LoadedModel:
        from stagetune.training.text.causal_lm.predict import Generator

        return Generator(model, device)

    def predict(self, model: Path, request: PredictRequest) -> None:
        from stagetune.training.text.causal_lm.predict import predict

        predict(model, request)


RECIPE = CausalLM()
