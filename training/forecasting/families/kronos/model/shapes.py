"""The models' architectures. Field names are the keys of upstream's config.json."""

from dataclasses import dataclass

FINE_HEADS = 4  # the fine token's attention ignores n_heads
CONTEXT = 512
LONG_CONTEXT = 2048


@dataclass(frozen=True, kw_only=True)
class Shape:
    d_model: int
    n_heads: int
    ff_dim: int
    s1_bits: int = 10
    s2_bits: int = 10
    attn_dropout_p: float = 0.0
    ffn_dropout_p: float = 0.0
    resid_dropout_p: float = 0.0

    @property
    def bits(self) -> tuple[int, int]:
        return self.s1_bits, self.s2_bits


@dataclass(frozen=True, kw_only=True)
class TokenizerShape(Shape):
    n_enc_layers: int
    n_dec_layers: int
    d_in: int = 6
    beta: float = 0.05
    gamma0: float = 1.0
    gamma: float = 1.1
    zeta: float = 0.05
    group_size: int = 4


@dataclass(frozen=True, kw_only=True)
class PredictorShape(Shape):
    n_layers: int
    token_dropout_p: float = 0.0
    learn_te: bool = True

    @property
    def context(self) -> int:
        """The most bars that the published model of this size was trained on. config.json does not say."""
        mini = PREDICTORS["mini"]
        return LONG_CONTEXT if (self.d_model, self.n_layers) == (mini.d_model, mini.n_layers) else CONTEXT


TOKENIZERS = {
    "tiny": TokenizerShape(d_model=64, n_heads=4, ff_dim=128, n_enc_layers=2, n_dec_layers=2, s1_bits=8, s2_bits=8),
    "base": TokenizerShape(d_model=256, n_heads=4, ff_dim=512, n_enc_layers=4, n_dec_layers=4),
    "2k": TokenizerShape(d_model=256, n_heads=4, ff_dim=512, n_enc_layers=4, n_dec_layers=4, group_size=5),
}

PREDICTORS = {
    "tiny": PredictorShape(d_model=64, n_layers=2, n_heads=4, ff_dim=128, s1_bits=8, s2_bits=8),
    "mini": PredictorShape(d_model=256, n_layers=4, n_heads=4, ff_dim=512, ffn_dropout_p=0.2, resid_dropout_p=0.2),
    "small": PredictorShape(
        d_model=512,
        n_layers=8,
        n_heads=8,
        ff_dim=1024,
        attn_dropout_p=0.1,
        ffn_dropout_p=0.25,
        resid_dropout_p=0.25,
        token_dropout_p=0.1,
    ),
    "base": PredictorShape(d_model=832, n_layers=12, n_heads=16, ff_dim=2048, ffn_dropout_p=0.2, resid_dropout_p=0.2),
}
