"""Words and type names to token ids, and the finetune-tokenizer stage, which adds the marker tokens."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from tokenizers import Tokenizer, processors

from stagetune.training.base.errors import InputError
from stagetune.training.pipeline.job import Job
from stagetune.training.text.bpe import train_bpe
from stagetune.training.text.grapher.config import PRESETS, GrapherConfig
from stagetune.training.text.grapher.data.examples import read_examples
from stagetune.training.text.grapher.data.schema import Schema
from stagetune.training.text.grapher.words import shape, spelled_out

MARKERS = ("<<ENT>>", "<<REL>>", "<<SEP>>")
_TOKENIZER_FILE = "tokenizer.json"
_POSITIONS_FILE = "positions.json"
_LONGEST_WORD = 16  # tokens; only the first stands for the word, so a long address need not crowd out the text
_LONGEST_NAME = 24


@dataclass(frozen=True)
class Text:
    tokens: Sequence[int]

    firsts: Sequence[int]
    """Where in `tokens` each word begins."""

    shapes: Sequence[int]


@dataclass(frozen=True)
class Prompt:
    tokens: Sequence[int]

    entity_names: Sequence[range]
    relation_names: Sequence[range]
    """Where in `tokens` each type's marker and name are."""


class Vocabulary:
    def __init__(self, tokenizer: Tokenizer, positions: int) -> None:
        """`positions` is the most tokens that the encoder reads."""
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.add_special_tokens(list(MARKERS))
        tokenizer.encode_special_tokens = True  # a marker or [SEP] in the user's text stays text
        self._tokenizer = tokenizer
        self._word = lru_cache(maxsize=2**17)(self._encode_word)
        self.positions = positions
        tokens: dict[str, int] = tokenizer.get_vocab()
        self.size = max(tokens.values()) + 1
        self._entity, self._relation, self._separator = (tokens[marker] for marker in MARKERS)
        wrapped = tokenizer.encode("a")
        inner = [index for index, added in enumerate(wrapped.special_tokens_mask) if not added]
        self._opening: list[int] = wrapped.ids[: inner[0]]
        self.closing: list[int] = wrapped.ids[inner[-1] + 1 :]

    @classmethod
    def read(cls, folder: Path) -> "Vocabulary":
        positions = json.loads((folder / _POSITIONS_FILE).read_bytes())
        return cls(Tokenizer.from_buffer((folder / _TOKENIZER_FILE).read_bytes()), positions)

    def write(self, folder: Path) -> None:
        self._tokenizer.save(str(folder / _TOKENIZER_FILE))
        (folder / _POSITIONS_FILE).write_text(json.dumps(self.positions))

    def _encode_word(self, word: str) -> list[int]:
        # The space makes byte-level tokenizers see the start of a word. Invisible words still need a token.
        pieces = self._tokenizer.encode(f" {word}", add_special_tokens=False).ids
        tokens = [piece for piece in pieces if piece not in self._opening + self.closing]  # Unigram can spell </s>
        return (tokens or self._tokenizer.encode(" _", add_special_tokens=False).ids)[:_LONGEST_WORD]

    def _name(self, type_name: str) -> list[int]:
        return [token for word in spelled_out(type_name) for token in self._word(word)][:_LONGEST_NAME]

    def text(self, words: Sequence[str], room: int) -> Text:
        """As many whole words as fit in `room` tokens."""
        tokens: list[int] = []
        firsts = []
        for word in words:
            pieces = self._word(word)
            if len(tokens) + len(pieces) > room:
                break
            firsts.append(len(tokens))
            tokens += pieces
        return Text(tokens, firsts, [shape(word) for word in words[: len(firsts)]])

    def prompt(self, entity_types: Sequence[str], relation_types: Sequence[str]) -> Prompt:
        tokens = list(self._opening)
        places: tuple[list[range], list[range]] = ([], [])
        for marker, names, found in zip(
            (self._entity, self._relation), (entity_types, relation_types), places, strict=True
        ):
            for name in names:
                start = len(tokens)
                tokens += [marker, *self._name(name)]
                found.append(range(start, len(tokens)))
            tokens.append(self._separator)
        return Prompt(tokens, *places)

    def room(self, entity_types: Sequence[str], relation_types: Sequence[str], max_types: int) -> int:
        """The tokens left for text beside the longest prompt that these types can make."""
        longest = (sorted(names, key=lambda name: -len(self._name(name))) for names in (entity_types, relation_types))
        taken = len(self.prompt(*(names[:max_types] for names in longest)).tokens) + len(self.closing)
        if self.positions - taken < 2 * _LONGEST_WORD:
            raise InputError(
                f"the names of the types take {taken} of the {self.positions} tokens that the encoder reads",
                place="data.max_types",
                fix="lower it, or shorten the names",
            )
        return self.positions - taken


def _fresh(preset: str, data: Path) -> Vocabulary:
    schema = Schema.read(data)
    names = [word for name in schema.entity_types + schema.relation_types for word in spelled_out(name)]
    texts = (" " + " ".join([*names, *example.words]) for example in read_examples(data, "train"))
    size = PRESETS[preset]["vocab_size"] - len(MARKERS)
    tokenizer = train_bpe(texts, size, ["[PAD]", "[CLS]", "[SEP]"], min_frequency=0)
    tokenizer.decoder = None  # nothing is decoded
    tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", None, [("[CLS]", 1), ("[SEP]", 2)])
    return Vocabulary(tokenizer, PRESETS[preset]["max_position_embeddings"])


def finetune_tokenizer(job: Job[GrapherConfig]) -> None:
    start = job.start("init")
    if isinstance(start, str):
        vocabulary, origin = _fresh(start, job.inputs["cache-data"]), "learnt from the training split"
    elif (start / _POSITIONS_FILE).is_file():
        vocabulary, origin = Vocabulary.read(start), "the saved model's"
    else:
        from stagetune.training.text.grapher.encoder import pretrained_tokenizer

        vocabulary, origin = Vocabulary(*pretrained_tokenizer(start)), "the encoder's"
    vocabulary.write(job.output)
    job.note(summary=f"{vocabulary.size:,} tokens, {origin}, with {len(MARKERS)} markers", tokens=vocabulary.size)
