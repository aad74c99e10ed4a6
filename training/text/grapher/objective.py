"""The loss and all else that the trainer needs, and the probe and finetune-predictor stages."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from stagetune.training.config.schema import Training
from stagetune.training.engine.buckets import Bucket
from stagetune.training.engine.objective import Draw, Loss, Objective, ParameterGroup, split_by_decay
from stagetune.training.engine.probe import probe
from stagetune.training.engine.randomness import Ids, derive_seed, uniform
from stagetune.training.engine.trainer import train
from stagetune.training.engine.world import World
from stagetune.training.pipeline.job import Job
from stagetune.training.text.fingerprints import inherit
from stagetune.training.text.grapher.buckets import Samples
from stagetune.training.text.grapher.config import SETTINGS_FILE, GrapherConfig
from stagetune.training.text.grapher.encoder import fresh_encoder, load_encoder
from stagetune.training.text.grapher.extraction.decode import Thresholds, decode
from stagetune.training.text.grapher.extraction.reader import Reader
from stagetune.training.text.grapher.model.folder import SavedModel
from stagetune.training.text.grapher.model.inputs import Gold, Inputs, make_gold, make_inputs
from stagetune.training.text.grapher.model.network import Architecture, Graph, Grapher, Search, matches, take
from stagetune.training.text.grapher.scoring import Counts, total
from stagetune.training.text.grapher.tokenizer import Vocabulary


def _cross_entropy(logits: Tensor, targets: Tensor, valid: Tensor) -> Tensor:
    losses = functional.binary_cross_entropy_with_logits(logits, targets.float(), reduction="none")
    return torch.where(valid, losses, 0).sum()


def loss_terms(graph: Graph, inputs: Inputs, gold: Gold) -> dict[str, Tensor]:
    """The filters and the keep score learn from every gold item, the type scores from the types in the prompt."""
    spans, pairs = graph.spans, graph.pairs
    assert spans.gold is not None and pairs.gold is not None, "the graph must be built with the gold items"
    entities = matches(spans.kept, gold.spans)
    relations = take(matches(spans.kept, gold.heads), graph.heads) * take(matches(spans.kept, gold.tails), graph.tails)
    entity_slots = spans.kept_valid[..., None] & inputs.entity_names.any(-1)[:, None]
    relation_slots = pairs.kept_valid[..., None] & inputs.relation_names.any(-1)[:, None]
    return {
        "span_filter": _cross_entropy(spans.logits, spans.gold, spans.valid),
        "pair_filter": _cross_entropy(pairs.logits, pairs.gold, pairs.valid),
        "entity_type": _cross_entropy(graph.node_types, entities @ gold.entity_types > 0, entity_slots),
        "relation_type": _cross_entropy(graph.edge_types, relations @ gold.relation_types > 0, relation_slots),
        "keep": _cross_entropy(graph.node_keep, entities.any(-1), spans.kept_valid)
        + _cross_entropy(graph.edge_keep, relations.any(-1), pairs.kept_valid),
    }


def choose_types(
    names: Sequence[str], gold: Collection[str], draws: NDArray[np.float32], most: int, dropout: float
) -> list[str]:
    """One prompt's types: the gold ones and absent ones up to `most`, shuffled, then thinned.

    Gold types are dropped as often as absent ones, so that being in the prompt says as little as it can. `draws` has
    three numbers for each name.
    """
    pick, order, stay = draws.reshape(3, -1)
    chosen = np.argsort(pick - np.array([name in gold for name in names]), kind="stable")[:most]
    shuffled = chosen[np.argsort(order[chosen], kind="stable")]
    return [names[index] for index in shuffled if stay[index] >= dropout] or [names[shuffled[0]]]


class GraphObjective(Objective[Grapher, tuple[Inputs, Gold]]):
    monitor = "mean_f1"  # relation F1 alone is 0 for a while, and noisier
    higher_is_better = prefetches = True

    def __init__(self, job: Job[GrapherConfig], world: World) -> None:
        self._start = job.start("init")
        self._settings = job.config.predictor
        self._world = world
        self._data = job.inputs["build-buckets"]
        self._samples = Samples(self._data)
        self._vocabulary = Vocabulary.read(job.inputs["finetune-tokenizer"])
        self._limits = self._samples.index.limits
        self.buckets = self._samples.index.train
        self.held_out = self._samples.index.validation

    def build_model(self) -> Grapher:
        settings, start = self._settings, self._start
        search = Search(max_width=self._limits.max_width, max_top_k=settings.max_top_k, add_top_k=settings.add_top_k)
        if isinstance(start, Path) and (start / SETTINGS_FILE).is_file():
            model = SavedModel.read(start, settings.dropout).network
            model.search = search
        else:
            tokens = self._vocabulary.size
            if isinstance(start, str):
                encoder = fresh_encoder(start, tokens, settings.dropout)
            else:
                encoder = load_encoder(start, tokens)
            architecture = Architecture.model_validate(settings, from_attributes=True)
            model = Grapher(encoder, architecture, search, settings.dropout)
        if settings.freeze_encoder:
            model.encoder.requires_grad_(False)
        return model

    def parameter_groups(self, model: Grapher) -> list[ParameterGroup]:
        encoder = split_by_decay(list(model.encoder.parameters()), "encoder_learning_rate")
        return [*split_by_decay(list(model.heads.parameters())), *encoder]

    def lora_scope(self, model: Grapher) -> torch.nn.Module:
        encoder: torch.nn.Module = model.encoder
        return encoder

    def heaviest(self, bucket: Bucket, count: int) -> Ids:
        return np.zeros(count, np.int64)

    def batch(self, draw: Draw) -> tuple[Inputs, Gold]:
        samples = self._samples.take("train", draw.bucket, draw.ids)
        schema, limits, device = self._samples.schema, self._limits, self._world.device
        dropout = self._settings.type_dropout
        examples = [sample.example.within(len(sample.text.firsts), limits.max_width) for sample in samples]

        def chosen(kind: str, names: Sequence[str]) -> list[list[str]]:
            if not names:
                return [[] for _ in examples]
            draws = uniform(derive_seed(draw.seed, kind), draw.ids, 3 * len(names))
            golds = ({label.type for label in getattr(example, kind)} for example in examples)
            return [choose_types(names, *row, limits.max_types, dropout) for row in zip(golds, draws, strict=True)]

        entity_types = chosen("entities", schema.entity_types)
        relation_types = chosen("relations", schema.relation_types)
        prompts = list(map(self._vocabulary.prompt, entity_types, relation_types))
        inputs = make_inputs(prompts, [sample.text for sample in samples], self._vocabulary.closing, device)
        return inputs, make_gold(examples, entity_types, relation_types, limits.max_width, device)

    def loss(self, model: Grapher, batch: tuple[Inputs, Gold]) -> Loss:
        inputs, gold = batch
        terms = loss_terms(model(inputs, gold), inputs, gold)
        return Loss(torch.stack(list(terms.values())).sum(), int(inputs.lengths.sum()), terms)

    def evaluate(self, model: Grapher, bucket: Bucket, ids: Ids) -> Mapping[str, float]:
        """F1 as `predict` would get it, with no gold item in the prompt or the filters."""
        samples, schema = self._samples.take("validation", bucket, ids), self._samples.schema
        reader = Reader(self._saved(model), schema.entity_types, schema.relation_types, self._world)
        found = [decode(it, Thresholds(), schema) for it in reader.read_batch([sample.text for sample in samples])]
        pairs = list(zip(found, (sample.example for sample in samples), strict=True))
        return {f"{task} {name}": it for task in schema.tasks for name, it in total(pairs, task)._asdict().items()}

    def summarise(self, sums: Mapping[str, float]) -> dict[str, float]:
        tasks = self._samples.schema.tasks
        scores = {f"{task}_f1": Counts(*(sums[f"{task} {name}"] for name in Counts._fields)).f1 for task in tasks}
        return {"mean_f1": sum(scores.values()) / len(scores), **scores}

    def export(self, model: Grapher, folder: Path) -> None:
        self._saved(model).write(folder)
        inherit(folder, self._data)

    def _saved(self, model: Grapher) -> SavedModel:
        return SavedModel(
            model, self._vocabulary, self._samples.schema, self._limits.max_length, self._limits.max_types
        )


def objectives(job: Job[GrapherConfig], world: World) -> dict[str, tuple[GraphObjective, Training]]:
    return {"predictor": (GraphObjective(job, world), job.config.predictor)}


def probe_batch_size(job: Job[GrapherConfig], world: World) -> None:
    probe(job, world, objectives(job, world))


def finetune_predictor(job: Job[GrapherConfig], world: World) -> None:
    train(job, world, GraphObjective(job, world), job.config.predictor, "predictor")
