"""The grapher recipe's stages."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from stagetune.training.pipeline.scores import Metric
from stagetune.training.pipeline.stage import Stage, Stages, after
from stagetune.training.sources.resolver import Resolver
from stagetune.training.sources.source import Source
from stagetune.training.text.grapher import upstream
from stagetune.training.text.grapher.config import SETTINGS_FILE, GrapherConfig
from stagetune.training.text.recipe import TextRecipe, with_a_past

_WITH_SEEN = "with the sentences that were seen in training, as papers report it"


class GrapherRecipe(TextRecipe[GrapherConfig]):
    name = "grapher"
    config_type = GrapherConfig
    rank_entry = f"{__package__}.evaluate:rank"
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
        "published_relation_f1": Metric("Relation F1, whole split", _WITH_SEEN, ".1f", True),
        "published_entity_f1": Metric("Entity F1, whole split", _WITH_SEEN, ".1f", True),
    }
    baseline_label = "looking up the training labels"
    predict_options = frozenset({"entity_types", "relation_types", "device"})

    def stages(
        self, config: GrapherConfig, data: Mapping[str, Source], resolver: Resolver, parent: Source | None
    ) -> Stages:
        init = parent or resolver.model(config.predictor.init, "predictor.init")
        past, split = with_a_past(init=init), config.data.split.keys_read()
        prepared = {**after("finetune-tokenizer", "build-buckets"), "init": init}
        calibrate = Stage(
            self.entry("evaluate:calibrate"),
            version=2,
            reads=("precision",),
            inputs={**after("cache-data"), "model": "finetune-predictor", **past},
            torchrun=True,
        )
        scoring = {**after("cache-data"), "model": "calibrate", **past}
        has_score = parent is None and SETTINGS_FILE in init.parts  # a bare encoder extracts nothing
        return Stages(
            cache_data=self.caching(data, "data.encoding", *split, version=4),
            finetune_tokenizer=Stage(
                self.entry("tokenizer:finetune_tokenizer"),
                version=1,
                inputs={**(after("cache-data") if init.preset else {}), "init": init},
            ),
            build_buckets=Stage(
                self.entry("buckets:build_buckets"),
                version=2,
                reads=("data.max_length", "data.max_width", "data.max_types"),
                inputs={**after("cache-data", "finetune-tokenizer"), **past},
            ),
            probe_batch_size=self.probing(prepared, "!predictor.encoder_learning_rate", version=1),
            finetune_predictor=self.training(prepared, version=2),
            calibrate=calibrate,
            validate=self.validating(scoring, "precision", *split, version=4),
            initial=replace(calibrate, inputs={**calibrate.inputs, "model": init}) if has_score else None,
        )

    def import_config(
        self, document: Mapping[str, Any], overrides: Mapping[str, Any], file: Path
    ) -> dict[str, Any] | None:
        return upstream.import_config(document, file)


RECIPE = GrapherRecipe()
