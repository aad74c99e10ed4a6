"""`inspect` and `init`: how the records are read, and a config that suits them."""

from collections import Counter, deque
from typing import Any

from stagetune.training.pipeline.panel import Panel, Table
from stagetune.training.pipeline.recipe import Inspection
from stagetune.training.text.data_files import Files
from stagetune.training.text.grapher.config import REFERENCE_ENCODER, SMALL_ENCODER, Data
from stagetune.training.text.grapher.data.corpus import Corpus
from stagetune.training.text.grapher.data.examples import Example
from stagetune.training.text.grapher.report import MOST_TYPES, cut_note, listed, shortened
from stagetune.training.text.inspection import Suggestion, inspection
from stagetune.training.text.splits import SPLITS

_COVERED = 0.999  # the share of entities, or of sentences, that a suggested limit leaves whole


def _over(sizes: Counter[int], limit: int) -> int:
    return sum(count for size, count in sizes.items() if size > limit)


def _covering(sizes: Counter[int], at_least: int) -> int:
    return max(at_least, min(size for size in sizes if _over(sizes, size) <= (1 - _COVERED) * sizes.total()))


def inspect(data: Data, files: Files) -> Inspection:
    corpus = Corpus(files, data)
    # Reads them all, and shows the first that has a relation, or else the very first.
    first = max((example for _, example in corpus), key=lambda it: bool(it.relations), default=Example([], [], []))
    sample = {
        "text": shortened(first),
        "entities": listed(first, first.entities),
        "relations": listed(first, first.relations),
    }
    document: dict[str, Any] = {
        "sentences": corpus.lengths.total(),
        "entities": corpus.widths.total(),
        "relations": sum(types.total() for types in corpus.relation_types.values()),
        **corpus.facts(),
        "longest_sentence": max(corpus.lengths, default=0),
        "widest_entity": max(corpus.widths, default=0),
        "sentences_over_max_length": _over(corpus.lengths, data.max_length),
        "entities_over_max_width": _over(corpus.widths, data.max_width),
        "sample": sample,
    }
    counted = (corpus.entity_types, corpus.relation_types)
    rows = [[split, f"{corpus.size(split):,}", *(f"{types[split].total():,}" for types in counted)] for split in SPLITS]
    lines = [
        f"Format: {', '.join(corpus.formats) or 'none'}.",
        f"The longest sentence has {document['longest_sentence']} words; "
        f"over data.max_length ({data.max_length}): {document['sentences_over_max_length']:,}.",
        f"The widest entity has {document['widest_entity']} words; "
        f"over data.max_width ({data.max_width}): {document['entities_over_max_width']:,}.",
    ]
    panels = [Panel("Splits", "\n".join(lines), Table(["Split", "Sentences", "Entities", "Relations"], rows))]
    for title, types in zip(("Entity types", "Relation types"), counted, strict=True):
        overall: Counter[str] = sum(types.values(), Counter())
        rows = [[name, *(f"{types[split][name]:,}" for split in SPLITS)] for name, _ in overall.most_common(MOST_TYPES)]
        panels.append(Panel(title, cut_note(len(overall)), Table(["Type", *map(str.title, SPLITS)], rows)))
    labels = [[label] for label in (*sample["entities"], *sample["relations"])]
    panels.append(Panel("One sentence, as read", shortened(first), Table(["Label"], labels)))
    problems = [f"Cannot be trained on: {problem.cause}." for problem in corpus.problems()]
    return inspection(document, panels, corpus.repairs, [*problems, *corpus.warnings()])


def suggest(data: Data, files: Files) -> Suggestion:
    corpus = Corpus(files, data)
    deque(corpus, maxlen=0)
    for problem in corpus.problems():
        if problem.place == "data.path":  # the split is about to be replaced
            raise problem
    sentences = corpus.lengths.total()
    lengths, widths = corpus.lengths, corpus.widths
    summary = f"{sentences:,} sentences with {widths.total():,} entities. Format: {', '.join(corpus.formats)}."
    lines = [
        f"max_length: {_covering(lengths, data.max_length)}  # words; the longest sentence has {max(lengths)}",
        f"max_width: {_covering(widths, data.max_width)}  # words in an entity; the widest has {max(widths)}",
    ]
    sections = f"""\
predictor:
  init: {SMALL_ENCODER}  # English, quick on a CPU; on a GPU try {REFERENCE_ENCODER}
  epochs: {min(30, max(3, round(10_000 / sentences)))}
"""
    return Suggestion([summary], min(0.1, max(0.01, round(1000 / sentences, 2))), lines, sections)
