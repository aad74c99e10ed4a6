"""sacreBLEU's scores, and the paired test between two sets of translations."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sacrebleu.metrics import BLEU, CHRF

from stagetune.training.pipeline.scores import Comparison
from stagetune.training.pipeline.significance import PairedTest, Statistics
from stagetune.training.text.translation.config import Validation
from stagetune.training.text.translation.text import Pair, identity, script_of

STATISTICS_FILE = "bleu-statistics.npy"
_TOKENIZERS = {"spaced": "13a", "chinese": "zh", "unspaced": "char"}


class Scorer:
    def __init__(self, pairs: Sequence[Pair], settings: Validation) -> None:
        self._references = [target for _, target in pairs]
        # Pairs that share a source share a translation, so the bootstrap must draw them together.
        rows: dict[str, int] = {}
        self._rows = [rows.setdefault(identity(source), len(rows)) for source, _ in pairs]
        tokenize = _TOKENIZERS[script_of(self._references)] if settings.tokenize == "auto" else settings.tokenize
        self._bleu = BLEU(lowercase=settings.lowercase, tokenize=tokenize, force=True)
        self._chrf = CHRF(lowercase=settings.lowercase)

    def score(self, translations: Sequence[str]) -> tuple[dict[str, float], Statistics]:
        """A row for each distinct source: matching n-grams (4), n-grams (4), and the two texts' lengths."""
        statistics = np.zeros((max(self._rows) + 1, 10))
        for row, translation, reference in zip(self._rows, translations, self._references, strict=True):
            one = self._bleu.corpus_score([translation], [[reference]])
            statistics[row] += [*one.counts, *one.totals, one.sys_len, one.ref_len]
        chrf = self._chrf.corpus_score(translations, [self._references]).score
        return {"bleu": _bleu(statistics.sum(0)), "chrf": chrf}, statistics

    @property
    def signature(self) -> str:
        """Known once something has been scored."""
        return str(self._bleu.get_signature())


def _bleu(totals: NDArray[np.float64]) -> float:
    counts = totals.astype(int).tolist()
    return float(BLEU.compute_bleu(counts[:4], counts[4:8], counts[8], counts[9], smooth_method="exp").score)


compare_statistics = PairedTest("BLEU", _bleu, "source sentences", fewest=20).compare


def compare(challenger: Path, incumbent: Path) -> Comparison:
    return compare_statistics(np.load(challenger / STATISTICS_FILE), np.load(incumbent / STATISTICS_FILE))
