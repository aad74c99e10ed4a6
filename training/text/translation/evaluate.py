"""The validate stage: translates the held-out split as `predict` would, and scores it."""

import json
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch

from stagetune.training.engine.world import World
from stagetune.training.pipeline.job import Job
from stagetune.training.text.leaks import Screen
from stagetune.training.text.lengths import batches_by_length, in_order
from stagetune.training.text.translation.config import TranslationConfig
from stagetune.training.text.translation.data.corpus import Corpus, pair_marks
from stagetune.training.text.translation.objective import Batch, token_sums
from stagetune.training.text.translation.report import TRANSLATIONS_FILE
from stagetune.training.text.translation.scoring import STATISTICS_FILE, Scorer, compare_statistics
from stagetune.training.text.translation.text import Pair
from stagetune.training.text.translation.tokenizer import encode
from stagetune.training.text.translation.translator import BATCH_TOKENS, Translator

_CHUNK = 256


def rank(job: Job[TranslationConfig], world: World) -> None:
    validate(job, world, use_test=False)


def validate(job: Job[TranslationConfig], world: World, use_test: bool = True) -> None:
    settings, corpus = job.config.validation, Corpus.load(job.inputs["cache-data"])
    split = corpus.scored_split if use_test else "validation"
    screen = Screen(job, corpus.folder, split, pair_marks)
    unseen = list(filter(screen.keeps, corpus.pairs(split)))
    size = min(len(unseen), settings.pairs)
    pairs = [unseen[number * len(unseen) // size] for number in range(size)]
    if not pairs:
        if world.is_main:
            screen.write()
        return
    translator = Translator(job.inputs["model"], world.device)
    translations, sums = _translate(job, world, translator, pairs)
    if not world.is_main:
        return

    scorer = Scorer(pairs, settings)
    metrics, statistics = scorer.score(translations)
    if sums["weight"]:
        metrics |= {name: sums[name] / sums["weight"] for name in ("loss", "accuracy")}
    baseline, copied = scorer.score([source for source, _ in pairs])
    screen.write(
        f"BLEU {metrics['bleu']:.1f}, chrF {metrics['chrf']:.1f} on {len(pairs):,} {split} pairs",
        {name: value for name, value in metrics.items() if np.isfinite(value)},
        baseline,
        compare_statistics(statistics, copied),
    )
    np.save(job.output / STATISTICS_FILE, statistics)
    with (job.output / TRANSLATIONS_FILE).open("w", encoding="utf-8") as lines:
        for (source, reference), translation in zip(pairs, translations, strict=True):
            record = {"source": source, "reference": reference, "translation": translation}
            lines.write(json.dumps(record, ensure_ascii=False) + "\n")
    if translator.tokenizers.lowercase and not settings.lowercase:
        job.warn("The model writes lower case and is scored with case. Set validate.lowercase=true to ignore case.")
    job.note(pairs=len(pairs), signature=scorer.signature)


def _translate(
    job: Job[TranslationConfig], world: World, translator: Translator, pairs: Sequence[Pair]
) -> tuple[list[str], Counter[str]]:
    settings = job.config.validation
    order = sorted(range(len(pairs)), key=lambda index: len(pairs[index][0]))
    chunks = [order[start : start + _CHUNK] for start in range(0, len(order), _CHUNK)]
    if job.micro_batch_shrink > 1:  # a chunk holds many batches, so half of one would take as much memory
        encoded = encode(translator.tokenizers.source, [source for source, _ in pairs])
        chunks = batches_by_length(list(map(len, encoded)), BATCH_TOKENS // settings.beam)
    chunks = job.fitted(chunks)

    def translate(indices: list[int]) -> tuple[list[str], Counter[str]]:
        chunk = [pairs[index] for index in indices]
        sources = [source for source, _ in chunk]
        texts = translator.predict(sources, beam=settings.beam, length_penalty=settings.length_penalty)
        return texts, _token_sums(translator, chunk)

    texts, sums = zip(*world.map(translate, chunks, job.progress), strict=True)
    total = Counter[str]()
    for own in sums:
        total.update(own)
    return in_order(chunks, texts), total


@torch.no_grad()
def _token_sums(translator: Translator, pairs: Sequence[Pair]) -> Counter[str]:
    kept = translator.tokenizers.encode_pairs(pairs, translator.max_length)
    sums = Counter[str]()
    for group in batches_by_length([max(map(len, pair)) for pair in kept], BATCH_TOKENS):
        source, target = (translator.padded(kept[index][side] for index in group) for side in range(2))
        sums.update(token_sums(translator.model, Batch(source, target)))
    return sums
