from collections import Counter

import numpy as np
import pytest

from stagetune.training.base.errors import InputError
from stagetune.training.text.translation import buckets
from stagetune.training.text.translation.data.corpus import Corpus
from stagetune.training.text.translation.demo import sentences
from stagetune.training.text.translation.text import script_of
from stagetune.training.text.translation.tokenizer import BOS, EOS, PAD, UNK, Tokenizers, encode
from tests.support.paths import shared
from tests.text.translation.case import write_pairs
from tests.text.translation.stages import prepare


def prepare_pairs(folder, pairs, until="build-buckets", data=None, **settings):
    write_pairs(folder / "pairs.tsv", pairs)
    return prepare(folder, until, data={"path": "pairs.tsv", **(data or {})}, **settings)


def splits(done):
    corpus = Corpus.load(done.folders["cache-data"])
    return {split: list(corpus.pairs(split)) for split in corpus.counts}


def stored_pairs(done):
    stored = buckets.Shards(done.folders["build-buckets"])
    return Counter(
        (tuple(source[source != PAD]), tuple(target[target != PAD]))
        for name, bucket in stored.index["train"].items()
        for source, target in zip(*stored.rows("train", name, np.arange(bucket["pairs"])), strict=True)
    )


def test_a_source_never_lands_in_two_splits_however_it_is_written(tmp_path):
    pairs = [(form, f"translation {n}") for n in range(200) for form in (f"Satz {n}", f"SATZ\u00a0{n}", f"Ｓatz {n}")]
    found = splits(prepare_pairs(tmp_path, pairs, "cache-data"))
    numbers = [{target for _, target in part} for part in found.values()]
    assert all(numbers)
    assert sum(map(len, numbers)) == 200
    assert sum(map(len, found.values())) == 600


def test_more_data_moves_no_pair_to_another_split(tmp_path):
    few = splits(prepare_pairs(tmp_path / "few", sentences(150), "cache-data"))
    many = splits(prepare_pairs(tmp_path / "many", sentences(400)[::-1], "cache-data"))
    assert all(set(few[split]) < set(many[split]) for split in few)


def test_given_splits_stay_as_they_are_and_their_overlap_is_reported(tmp_path):
    given = [*sentences(2), ("Neu.", "New.")]
    write_pairs(tmp_path / "given.tsv", given)
    done = prepare_pairs(tmp_path, sentences(30), "cache-data", {"split": {"validation": "given.tsv", "test": 0}})
    assert splits(done) == {"train": sentences(30), "validation": given, "test": []}
    assert "2 of the 3 validation source sentences" in done.warnings[0]


def test_an_empty_split_is_refused_with_the_numbers(tmp_path):
    with pytest.raises(InputError, match=r"data\.split\.validation: .* no pairs \(train 2, validation 0, test 1\)"):
        prepare_pairs(tmp_path, sentences(3))


def test_the_tokenizers_learn_from_the_training_split_only(tmp_path):
    write_pairs(tmp_path / "given.tsv", [("Zyxxyz Zyxxyz", "Qwwq Qwwq")] * 50)
    split = {"validation": "given.tsv", "test": "given.tsv"}
    done = prepare_pairs(tmp_path, sentences(50), "finetune-tokenizer", {"split": split})
    tokenizers = Tokenizers.load(done.folders["finetune-tokenizer"])
    assert [len(ids) for ids in encode(tokenizers.source, ["Der", "Zyxxyz"])] == [2, 8]
    assert [len(ids) for ids in encode(tokenizers.target, ["The", "Qwwq"])] == [2, 6]
    for tokenizer in (tokenizers.source, tokenizers.target):
        assert list(map(tokenizer.token_to_id, ["<pad>", "<bos>", "<eos>", "<unk>"])) == [PAD, BOS, EOS, UNK]


def test_any_target_text_survives_the_tokenizer(tmp_path):
    done = prepare_pairs(tmp_path, sentences(100), "finetune-tokenizer", tokenizer={"vocab_size": [270, 300]})
    tokenizers = Tokenizers.load(done.folders["finetune-tokenizer"])
    assert tokenizers.sizes == (270, 300)
    for text in ["你好，世界！", "a <eos> b <pad>", "2 m² … 🙂", "Quoi\u00a0?"]:
        (ids,) = encode(tokenizers.target, [text])
        assert min(ids[:-1]) > UNK
        assert tokenizers.text(ids) == text
    assert encode(tokenizers.source, ["ﬁ，"]) == encode(tokenizers.source, ["fi,"])


def test_shards_hold_every_pair_within_the_limit_and_the_rest_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(buckets, "SHARD_ROWS", 50)
    monkeypatch.setattr(buckets, "_CHUNK", 128)
    done = prepare_pairs(tmp_path, sentences(600), data={"max_length": 13})
    tokenizers = Tokenizers.load(done.folders["finetune-tokenizer"])
    sources, targets = zip(*splits(done)["train"], strict=True)
    encoded = list(zip(encode(tokenizers.source, sources), encode(tokenizers.target, targets), strict=True))
    kept = [tuple(map(tuple, pair)) for pair in encoded if max(map(len, pair)) <= 13]
    assert stored_pairs(done) == Counter(kept)
    assert done.notes["build-buckets"]["too_long"] == len(encoded) - len(kept) > 0
    assert done.warnings[0].endswith(f": {len(encoded) - len(kept)}.")
    assert list(done.folders["build-buckets"].glob("train/*-0001.npy"))


def test_a_limit_that_leaves_nothing_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"data\.max_length: all \d+ train pairs are longer than 3 tokens"):
        prepare_pairs(tmp_path, sentences(100), data={"max_length": 3})


@pytest.mark.parametrize(
    ("text", "script"),
    [("Tom 不在家。", "chinese"), ("猫が好きです。", "unspaced"), ("สวัสดี", "unspaced"), ("안녕 하세요", "spaced")],
)
def test_scripts_without_spaces_are_recognised(text, script):
    assert script_of([text]) == script


@pytest.mark.slow
def test_multi30k_loses_no_pair_and_under_five_percent_to_padding(tmp_path):
    folder = shared("data/text/multi30k")
    paths = {name: [str(folder / f"{name}.{language}") for language in ("de", "en")] for name in ("train", "val")}
    data = {"path": paths["train"], "split": {"validation": paths["val"], "test": 0}}
    done = prepare(tmp_path, data=data, tokenizer={"lowercase": True})
    stored = [np.load(path) for path in done.folders["build-buckets"].glob("train/*.npy")]
    padding = sum((rows == PAD).sum() for rows in stored) / sum(rows.size for rows in stored)
    assert sum(map(len, stored)) == 29_000
    assert padding == pytest.approx(done.notes["build-buckets"]["padding"])
    assert padding < 0.05


def test_tatoeba_is_read_as_it_is(tmp_path):
    done = prepare(tmp_path, "cache-data", data={"path": str(shared("data/text/tatoeba"))})
    pairs = [pair for part in splits(done).values() for pair in part]
    assert len(pairs) == 29_155
    assert ("Hi.", "嗨。") in pairs
    assert Corpus.load(done.folders["cache-data"]).scripts == ("spaced", "chinese")


def test_a_held_out_file_in_the_training_folder_is_not_trained_on(tmp_path):
    pairs = list(dict(sentences(200)).items())
    (tmp_path / "corpus").mkdir()
    write_pairs(tmp_path / "corpus/a.tsv", pairs[20:])
    write_pairs(tmp_path / "corpus/b.tsv", pairs[:20])
    data = {"path": "corpus", "split": {"validation": "corpus/b.tsv", "test": 0}}
    assert splits(prepare(tmp_path, "cache-data", data=data)) == {
        "train": pairs[20:],
        "validation": pairs[:20],
        "test": [],
    }
