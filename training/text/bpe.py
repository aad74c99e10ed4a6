"""Training a byte-level BPE, which can spell any text."""

from collections.abc import Iterable

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers


def train_bpe(
    texts: Iterable[str],
    size: int,
    special_tokens: list[str],
    *,
    min_frequency: int = 2,
    prefix_space: bool = False,
    normalizer: normalizers.Normalizer | None = None,
    unknown: str | None = None,
) -> Tokenizer:
    """The special tokens get the first ids, in order."""
    tokenizer = Tokenizer(models.BPE(unk_token=unknown))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=prefix_space)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        min_frequency=min_frequency,
        special_tokens=special_tokens,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer
