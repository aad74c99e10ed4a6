"""The grapher recipe: its stages, and what the commands call."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from stagetune.training.files.records import holds_records
from stagetune.training.pipeline.errors import InputError
from stagetune.training.pipeline.recipe import Findings, Finished, Inspection, LoadedModel, PredictRequest, Recipe
from stagetune.training.pipeline.redaction import redact
from stagetune.training.pipeline.scores import Comparison, Metric
from stagetune.training.pipeline.sources.listing import list_files
from stagetune.training.pipeline.sources.resolver import Resolver
from stagetune.training.pipeline.sources.source import Source, SourceFile
from stagetune.training.pipeline.stage import Stage, Stages, after, probe_keys, training_keys
from stagetune.training.text.grapher import demo, describe, upstream
from stagetune.training.text.grapher.config import SETTINGS_FILE, Data, GrapherConfig

_PACKAGE = __name__.rpartition(".")[0]


def _files(data: Data) -> dict[str, list[SourceFile]]:
    """By role. A file that is named for a held-out split is not also trained on, even if it is in the same folder."""

    def at(location: str) -> list[SourceFile]:
        listed = list_files(location)
        return listed if len(listed) == 1 else [file for file in listed if holds_records(file)]

    files = {role: [file for location in paths for file in at(location)] for role, paths in _locations(data).items()}
    held_out = {file.url for role in data.split.paths() for file in files[role]}
    files["train"] = [file for file in files["train"] if file.url not in held_out]
    for role, paths in _locations(data).items():
        if not files[role]:
            cause = f"there is no JSON, JSON Lines or Parquet file for the {role} split"
            raise InputError(cause, place=redact(", ".join(paths)), fix="name its file; one file serves one split")
    return files


def _locations(data: Data) -> dict[str, list[str]]:
    return {"train": data.path, **data.split.paths()}


class GrapherRecipe(Recipe[GrapherConfig]):
    name = "grapher"
    config_type = GrapherConfig
    tokenizes_first = True
    metrics: ClassVar[Mapping[str, Metric]] = {
        "relation_f1": Metric("Relation F1", "both spans, in order, and the relation's type are right", ".1f", True),
        "relation_precision": Metric(
            "Relation precision", "the share of predicted relations that are right", ".1f", True
        ),
        "relation_recall": Metric("Relation recall", "the share of gold relations that were found", ".1f", True),
        "strict_relation_f1": Metric("Strict relation F1", "the types of both entities are right too", ".1f", True),
        "entity_f1": Metric("Entity F1", "the span and its type are right", ".1f", True),
        "entity_precision": Metric("Entity precision", "the share of predicted entities that are right", ".1f", True),
        "entity_recall": Metric("Entity recall", "the share of gold entities that were found", ".1f", True),
    }
    baseline_label = "looking up the training labels"
    predict_options = frozenset({"entity_types", "relation_types", "device"})

    def data(self, config: GrapherConfig, resolver: Resolver) -> dict[str, Source]:
        files = _files(config.data)

        def resolve(role: str, locations: list[str]) -> Source:
            urls = {file.url for file in files[role]}
            return resolver.files(*locations, keep=lambda file: file.url in urls)

        return {role: resolve(role, locations) for role, locations in _locations(config.data).items()}

    def stages(
        self, config: GrapherConfig, data: Mapping[str, Source], resolver: Resolver, parent: Source | None
    ) -> Stages:
        init = parent or resolver.model(config.predictor.init, "predictor.init")
        prepared = {**after("finetune-tokenizer", "build-buckets"), "init": init}
        calibrate = Stage(
            f"{_PACKAGE}.evaluate.stages:calibrate",
            version=1,
            reads=("precision",),
            inputs={**after("cache-data"), "model": "finetune-predictor"},
            torchrun=True,
        )
        validate = Stage(
            f"{_PACKAGE}.evaluate.stages:validate",
            version=1,
            reads=("precision",),
            inputs={**after("cache-data"), "model": "calibrate"},
            torchrun=True,
        )
        has_score = parent is None and SETTINGS_FILE in init.parts  # a bare encoder extracts nothing
        return Stages(
            cache_data=Stage(
                f"{_PACKAGE}.data.corpus:cache_data",
                version=1,
                reads=("data.encoding", "data.split", *config.data.split.keys_with_paths()),
                inputs=data,
            ),
            finetune_tokenizer=Stage(
                f"{_PACKAGE}.tokenizer:finetune_tokenizer",
                version=1,
                inputs={**(after("cache-data") if init.preset else {}), "init": init},
            ),
            build_buckets=Stage(
                f"{_PACKAGE}.data.buckets:build_buckets",
                version=1,
                reads=("data.max_length", "data.max_width", "data.max_types"),
                inputs=after("cache-data", "finetune-tokenizer"),
            ),
            probe_batch_size=Stage(
                f"{_PACKAGE}.objective:probe_batch_size",
                version=1,
                reads=(*probe_keys("predictor"), "!predictor.encoder_learning_rate"),
                inputs=prepared,
                torchrun=True,
            ),
            finetune_predictor=Stage(
                f"{_PACKAGE}.objective:finetune_predictor",
                version=1,
                reads=training_keys("predictor"),
                inputs=prepared,
                torchrun=True,
            ),
            calibrate=calibrate,
            validate=validate,
            initial=replace(calibrate, inputs={**calibrate.inputs, "model": init}) if has_score else None,
        )

    def compare(self, challenger: Path, incumbent: Path) -> Comparison:
        from stagetune.training.text.grapher.evaluate.comparison import compare_folders

        return compare_folders(challenger, incumbent)

    def findings(self, run: Finished[GrapherConfig]) -> Findings:
        return describe.findings(run)

    def inspect(self, config: GrapherConfig) -> Inspection:
        return describe.inspect(_files(config.data), config.data)

    def suggest(self, config: GrapherConfig, path: str) -> str:
        return describe.suggest(_files(config.data), config.data, path)

    def write_demo(self, folder: Path) -> Path:
        return demo.write_demo(folder)

    def load(self, model: Path, device: str = "auto") -> LoadedModel:
        from stagetune.training.text.grapher.predict.extractor import Extractor

        return Extractor(model, device)

    def predict(self, model: Path, request: PredictRequest) -> None:
        from stagetune.training.text.grapher.predict.command import predict

        predict(model, request)

    def import_config(
        self, document: Mapping[str, Any], overrides: Mapping[str, Any], file: Path
    ) -> dict[str, Any] | None:
        return upstream.translate(document, file)


RECIPE = GrapherRecipe()
