"""The finetune-tokenizer stage, which adopts or trains a tokenizer and writes token shards, and build-buckets."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from tokenizers import Tokenizer, decoders, models
from transformers import PreTrainedTokenizerFast

from stagetune.training.engine.quiet import quiet
from stagetune.training.pipeline.job import Job
from stagetune.training.text.bpe import train_bpe
from stagetune.training.text.causal_lm.chat.chat import Chat
from stagetune.training.text.causal_lm.chat.template import Row, Template
from stagetune.training.text.causal_lm.config import CausalLMConfig
from stagetune.training.text.causal_lm.data import chat_samples
from stagetune.training.text.causal_lm.data.buckets import build_windows
from stagetune.training.text.causal_lm.data.corpus import Corpus, Unseen
from stagetune.training.text.causal_lm.data.pieces import Piece
from stagetune.training.text.causal_lm.data.shards import SHARD_TOKENS, Stream, write_shards, write_streams
from stagetune.training.text.causal_lm.portable import mend_tokenizer
from stagetune.training.text.causal_lm.tokenizer import END_OF_TEXT, FOLDER, Encoder
from stagetune.training.text.fingerprints import inherit

_SAMPLE_CHARACTERS = 100_000_000  # what a fresh tokenizer learns from; more changes it little
_PASSAGES_A_BATCH = 4096
_CHAT_FILE = "chat.json"


def train_characters(texts: Iterable[str], size: int) -> Any:
    """A token for each common character. Any other is spelled in bytes, so no text is lost or scored as unknown."""
    counts = Counter(chain.from_iterable(texts))
    reserved = [END_OF_TEXT, *(f"<0x{byte:02X}>" for byte in range(256))]
    tokens = reserved + sorted(character for character, _ in counts.most_common(size - len(reserved)))
    tokenizer = Tokenizer(models.BPE({token: number for number, token in enumerate(tokens)}, [], byte_fallback=True))
    tokenizer.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    return tokenizer


def _fresh(corpus: Corpus, kind: str, size: int, folder: Path) -> None:
    sample = corpus.training_sample(_SAMPLE_CHARACTERS)
    texts = (Chat.from_json(it).transcript() if corpus.chats else it for it in sample)
    trained = train_bpe(texts, size, [END_OF_TEXT]) if kind == "bpe" else train_characters(texts, size)
    save_fresh(trained, folder)


def save_fresh(trained: Any, folder: Path) -> None:
    with quiet():
        PreTrainedTokenizerFast(tokenizer_object=trained, eos_token=END_OF_TEXT).save_pretrained(folder)
    mend_tokenizer(folder)


def finetune_tokenizer(job: Job[CausalLMConfig]) -> None:
    config, corpus, start = job.config, Corpus(job.inputs["text"]), job.start("tokenizer")
    if config.runtime.threads != "auto":
        os.environ.setdefault("RAYON_NUM_THREADS", str(config.runtime.threads))
    if isinstance(start, str):
        assert config.tokenizer.vocab_size is not None
        _fresh(corpus, start, config.tokenizer.vocab_size, job.output / FOLDER)
        encoder = Encoder(job.output / FOLDER)
    else:
        encoder = Encoder(start, config.predictor.trust_remote_code)
        encoder.save(job.output / FOLDER)

    streams = (_write_chats if corpus.chats else _write_text)(job, corpus, encoder)
    write_streams(job.output, streams)
    inherit(job.output, job.inputs["text"], job.inputs.get("init"))
    tokens = sum(stream.tokens for stream in streams if stream.split == "train")
    job.note(summary=f"{tokens:,} training tokens, vocabulary of {encoder.size:,}", vocabulary=encoder.size)


def _to_tokenize(job: Job[CausalLMConfig], corpus: Corpus) -> Iterator[tuple[Stream, Iterator[list[Piece]]]]:
    """Each part's empty stream, and its text in batches."""
    parts, unseen = corpus.parts("train", "validation"), Unseen(job, "validation")
    done, total = 0, sum(part.characters for part in parts)

    def counted(batches: Iterable[list[Piece]]) -> Iterator[list[Piece]]:
        nonlocal done
        for pieces in batches:
            yield pieces
            done += sum(len(piece.text) for piece in pieces)
            job.progress(done, total, "tokenizing")

    for part in parts:
        batches = corpus.batches(part) if part.split == "train" else _batched(unseen.for_choosing(part))
        yield Stream(source=part.source, split=part.split, stem=part.stem, shard_tokens=SHARD_TOKENS), counted(batches)


def _batched(passages: Iterator[Piece]) -> Iterator[list[Piece]]:
    return iter(lambda: list(islice(passages, _PASSAGES_A_BATCH)), [])


def _write_text(job: Job[CausalLMConfig], corpus: Corpus, encoder: Encoder) -> list[Stream]:
    streams = []
    for stream, batches in _to_tokenize(job, corpus):
        runs = (np.fromiter(chain.from_iterable(encoder.encode_pieces(pieces)), np.int64) for pieces in batches)
        write_shards(job.output, stream, runs, encoder.size)
        streams.append(stream)
    return streams


def _write_chats(job: Job[CausalLMConfig], corpus: Corpus, encoder: Encoder) -> list[Stream]:
    template, streams = Template(encoder), []
    for stream, batches in _to_tokenize(job, corpus):
        chats = (Chat.from_json(piece.text) for pieces in batches for piece in pieces)
        chat_samples.write_rows(job.output, stream, chain.from_iterable(map(template.rows, chats)), encoder.size)
        streams.append(stream)
    for text in corpus.texts("test"):
        template.rows(Chat.from_json(text))  # one that does not fit is refused now, and not after training
    template.save(job.output / FOLDER)
    (job.output / _CHAT_FILE).write_text(json.dumps(corpus.card_fields()), encoding="utf-8")
    job.note(template="the model's own" if template.is_own else "plain `User:` and `Assistant:` lines")
    return streams


def card_fields(tokens: Path) -> dict[str, Any]:
    """What a model trained on this stage's output says of itself. Nothing, for running text."""
    return dict(json.loads((tokens / _CHAT_FILE).read_bytes())) if (tokens / _CHAT_FILE).is_file() else {}


def build_buckets(job: Job[CausalLMConfig]) -> None:
    (chat_samples.build_buckets if card_fields(job.inputs["tokens"]) else build_windows)(job)


def learnt_text(config: CausalLMConfig, tokenizer: Path | None, chats: Sequence[Chat]) -> list[str]:
    """For `inspect`: what the loss is on. With no `tokenizer` yet, where `data.context` will cut is not known."""
    context: int | None = config.data.context + 1
    if tokenizer is None:
        with TemporaryDirectory() as folder:
            save_fresh(train_characters([], 258), Path(folder))
            encoder, context = Encoder(Path(folder)), None
    else:
        encoder = Encoder(tokenizer, config.predictor.trust_remote_code)
    template = Template(encoder)
    return ["".join(_learnt(encoder, row[:context], config.data.loss) for row in template.rows(it)) for it in chats]


def _learnt(encoder: Encoder, row: Row, loss: str) -> str:
    wanted = (row.is_answer if loss == "answers" else ~row.is_masked) & row.is_answer.any()
    wanted[0] = False  # nothing comes before it to predict it from
    edges = np.flatnonzero(np.diff(wanted, prepend=False, append=False)).reshape(-1, 2)
    return "".join(encoder.decode(row.tokens[start:end].tolist(), special=True) for start, end in edges)
