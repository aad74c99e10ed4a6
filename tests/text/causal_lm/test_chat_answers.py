"""Marking the answers that a model writes in full, and the test of whether they are worse."""

import pytest

from stagetune.training.pipeline.scores import Comparison
from stagetune.training.text.causal_lm.answering import Examiner, Turn, chosen_turns
from stagetune.training.text.causal_lm.chat.chat import Chat
from stagetune.training.text.causal_lm.config import Sampling
from stagetune.training.text.causal_lm.generation import Writer, Written
from stagetune.training.text.causal_lm.model import load_model
from stagetune.training.text.causal_lm.scoring import Answer, answer_metrics, with_objections
from tests.support.facts import tells
from tests.text.causal_lm.chats import call, published_template, questions, turns
from tests.text.causal_lm.test_chat_data import template_of

LOWER_LOSS = Comparison(probability=1, detail="Lower.")


@pytest.fixture
def marker(tmp_path, published):
    """Scores a message against a reference, as if a model had written it under that template, and then been edited."""

    def under(name):
        template = template_of(tmp_path, name and published_template(name))
        examiner = Examiner(Writer(load_model(published), template.encoder, Sampling()), None)

        def scores(reference, given, edit=lambda text: text, stopped=True):
            chats = [Chat([*turns("Q"), {"role": "assistant", "content": "", **it}]) for it in (reference, given)]
            expected, tokens = (examiner.reference(template, chat, 1) for chat in chats)
            (tokens,) = template.encoder.encode([edit(template.encoder.decode(tokens, special=True))])
            return examiner.marked(Turn(0, chats[0], 1), template, expected, Written(tokens, stopped)).scores

        return scores

    return under


@pytest.mark.parametrize("name", ["qwen3", "mistral_large_4", None])
def test_an_answer_is_marked_without_its_reasoning(marker, name):
    scores, reference = marker(name), {"content": "At six sharp.", "reasoning_content": "It is winter."}
    same = scores(reference, reference | {"reasoning_content": "A guess."})
    assert same == {"exact_match": 1, "chrf": 100, "stopped": 1}
    near = scores(reference, reference | {"content": "At six."}, stopped=False)
    assert (near["exact_match"], near["stopped"]) == (0, 0)
    assert 20 < near["chrf"] < 80


@pytest.mark.parametrize("name", ["qwen2_5", "llama3_1", "mistral_large_4", "qwen3_coder", None])
def test_calls_are_read_back_in_the_models_own_format(marker, name):
    scores, wanted = marker(name), {"tool_calls": [call("ferry", town="Ely", seats=2)]}

    def marks(given, **how):
        found = scores(wanted, given, **how)
        return found["tool_calls_parsed"], found["tool_calls_matched"]

    assert marks(wanted) == (1, 1)
    assert marks({"tool_calls": [call("ferry", town="Rye", seats=2)]}) == (1, 0)
    assert marks({"tool_calls": [call("train", town="Ely", seats=2)]}) == (1, 0)
    assert marks({"content": "I cannot."}) == (0, 0)
    assert marks(wanted, edit=lambda text: text[: text.index("Ely")]) == (0, 0)
    if name != "qwen3_coder":  # its arguments are not JSON
        assert marks({"tool_calls": [call("ferry", seats=2, town="Ely")]}) == (1, 1)
        assert marks(wanted, edit=lambda text: text.replace('": ', '":')) == (1, 1)
        assert marks(wanted, edit=lambda text: text.replace('"Ely"', "Ely")) == (0, 0)


def test_every_prompt_is_asked_before_a_second_turn_of_any():
    chats = [Chat(turns(it, "A", "And?", "B")) for it in questions(4)]
    chosen = [(it.group, it.position) for it in chosen_turns(chats * 2, 6)]
    assert chosen == [(0, 1), (1, 3), (2, 1), (3, 3), (0, 3), (1, 1)]
    assert [it.chat for it in chosen_turns(chats, 2)] == chats[::2]
    assert chosen_turns(chats, 0) == []
    assert len(chosen_turns([Chat(turns(*"QA" * 50))], 100)) == 4


def answers(stopped, prompts=40, count=40):
    scores = ({"exact_match": at % 2, "stopped": at < stopped} for at in range(count))
    return [
        Answer(group=at % prompts, prompt="", reference="", completion="", scores=it) for at, it in enumerate(scores)
    ]


def test_only_clearly_worse_answers_are_an_objection():
    assert answer_metrics(answers(30)) == {"exact_match": 0.5, "stopped": 0.75}
    worse = with_objections(LOWER_LOSS, answers(30), answers(40))
    assert (worse.objections, worse.verdict) == (["answers that stop"], "worse")
    assert tells(worse.detail, "Lower", "stop", "75.0%", "100.0%", "40 prompts")
    for ours, theirs in [
        (answers(39), answers(40)),
        (answers(40), answers(0)),
        (answers(0, 4), answers(40, 4)),
        ([], []),
    ]:
        assert with_objections(LOWER_LOSS, ours, theirs) == LOWER_LOSS
