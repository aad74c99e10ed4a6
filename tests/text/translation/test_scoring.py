import pytest
import sacrebleu

from stagetune.training.text.translation.config import Validation
from stagetune.training.text.translation.demo import sentences
from stagetune.training.text.translation.scoring import Scorer, compare_statistics

PAIRS = sentences(60)
REFERENCES = [target for _, target in PAIRS]


def spoiled(rows):
    return [text.replace(" the ", " a ").upper() if row in rows else text for row, text in enumerate(REFERENCES)]


@pytest.mark.parametrize("lowercase", [False, True])
def test_scores_are_sacrebleus_own(lowercase):
    outputs = ["", "Short.", *spoiled(range(30))[2:]]
    metrics, _ = Scorer(PAIRS, Validation(lowercase=lowercase)).score(outputs)
    assert metrics == {
        "bleu": pytest.approx(sacrebleu.corpus_bleu(outputs, [REFERENCES], lowercase=lowercase).score),
        "chrf": pytest.approx(sacrebleu.CHRF(lowercase=lowercase).corpus_score(outputs, [REFERENCES]).score),
    }


def test_chinese_is_scored_by_characters():
    scorer = Scorer([("I like tea very much.", "我非常喜欢喝茶。")], Validation())
    metrics, _ = scorer.score(["我非常喜欢茶。"])
    assert "tok:zh" in scorer.signature
    assert (
        metrics["bleu"] == sacrebleu.corpus_bleu(["我非常喜欢茶。"], [["我非常喜欢喝茶。"]], tokenize="zh").score > 50
    )


@pytest.mark.parametrize(
    ("first", "second", "verdict"),
    [(range(5), range(30), "better"), (range(30), range(5), "worse"), (range(10), range(10, 21), "unclear")],
)
def test_the_paired_test_tells_a_real_lead_from_chance(first, second, verdict):
    scorer = Scorer(PAIRS, Validation())
    assert compare_statistics(scorer.score(spoiled(first))[1], scorer.score(spoiled(second))[1]).verdict == verdict


def test_repeats_of_a_source_are_no_new_evidence():
    scorer = Scorer(PAIRS[:5] * 10, Validation())
    comparison = compare_statistics(scorer.score(REFERENCES[:5] * 10)[1], scorer.score(["wrong"] * 50)[1])
    assert comparison.probability is None
    assert "on 5 source sentences" in comparison.detail
