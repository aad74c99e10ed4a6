"""Token shards, and which windows a run takes from which source."""

from collections import Counter

import numpy as np
import pytest

from stagetune.training.engine.buckets import Sampler
from stagetune.training.text.causal_lm.config import PredictorSettings
from stagetune.training.text.causal_lm.data.buckets import Mix, Windows, portions
from stagetune.training.text.causal_lm.data.shards import ShardReader, Stream, write_shards

CONTEXT = 8
SIZES = {"web": 8000, "books": 800, "notes": 80}
APART = 100_000  # a token is its source's number times this, plus its position


def written(folder, name, tokens, shard_tokens):
    stream = Stream(source=name, split="train", stem=name, shard_tokens=shard_tokens)
    write_shards(folder, stream, np.array_split(tokens, 3), vocabulary=tokens.max() + 1)
    return stream


@pytest.fixture
def streams(tmp_path):
    sources = enumerate(SIZES.items())
    return [written(tmp_path, name, number * APART + np.arange(size), 1000) for number, (name, size) in sources]


def first_tokens(windows, epochs):
    sampler = Sampler([windows.bucket], PredictorSettings(epochs=epochs, batch_size=100), seed=0)
    steps = range(sampler.total_steps)
    return np.concatenate([windows.read(sampler.samples(n)[1], n // sampler.steps_per_epoch)[:, 0] for n in steps])


def test_a_window_runs_across_shards_and_round_the_end(tmp_path):
    reader = ShardReader(tmp_path, written(tmp_path, "a", np.arange(70_000, 70_010), shard_tokens=4))
    assert (reader.read(6, 16) - 70_000).tolist() == [6, 7, 8, 9, *range(10), 0, 1]


@pytest.mark.parametrize("weights", [None, {"web": 2, "books": 5, "notes": 3}, {"web": 0, "books": 1, "notes": 1}])
def test_the_mix_follows_its_weights_and_makes_the_passes_it_announces(tmp_path, streams, weights):
    mix = Mix(context=CONTEXT, training=portions(streams, CONTEXT, weights), validation=[])
    drawn = Counter(first_tokens(Windows(tmp_path, mix.training, CONTEXT), epochs=2) // APART)
    wanted = weights or SIZES
    for number, name in enumerate(SIZES):
        assert drawn[number] / drawn.total() == pytest.approx(wanted[name] / sum(wanted.values()), abs=1e-3)
        assert drawn[number] * CONTEXT / SIZES[name] == pytest.approx(mix.passes(2)[name])


def test_a_source_repeats_no_window_until_it_has_dealt_them_all(tmp_path, streams):
    windows = Windows(tmp_path, portions(streams[:2], CONTEXT, {"web": 250, "books": 850}), CONTEXT)
    starts = first_tokens(windows, epochs=5)
    web = starts[starts < APART]  # a quarter of its windows in each epoch
    assert sorted(web[:1000]) == list(range(0, SIZES["web"], CONTEXT))
    assert not set(web[1000:]) & set(web[:1000]), "the second pass cuts elsewhere"


def test_a_step_late_in_a_run_reads_only_its_own_windows(tmp_path, streams, monkeypatch):
    """What makes a resume as quick late as early: nothing before the step is replayed."""
    reads = []
    read = ShardReader.read
    monkeypatch.setattr(ShardReader, "read", lambda *arguments: reads.append(1) or read(*arguments))
    windows = Windows(tmp_path, portions(streams, CONTEXT, None), CONTEXT)
    sampler, step = Sampler([windows.bucket], PredictorSettings(steps=10**13, batch_size=10), seed=0), 10**12
    assert windows.read(sampler.samples(step)[1], step // sampler.steps_per_epoch).shape == (10, CONTEXT + 1)
    assert len(reads) == 10
