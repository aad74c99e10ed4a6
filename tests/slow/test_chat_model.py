"""`make chat-test`: a published chat model learns made-up facts. It downloads SmolLM2-135M-Instruct."""

import json

import pytest

import stagetune
from benchmarks.made_up_chats import FACTS, made_up_chats
from tests.support.commands import REAL, command, command_json
from tests.text.causal_lm.chats import write_records

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


def test_the_suggested_config_teaches_the_answers_and_to_stop(tmp_path):
    write_records(tmp_path / "chats.jsonl", made_up_chats(300))
    command("init", "chats.jsonl", "--recipe", "causal-lm", program=REAL, cwd=tmp_path)
    result = command_json("run", "chats.yaml", program=REAL, cwd=tmp_path)
    print(json.dumps(result["metrics"]))
    assert result["versus"]["initial"] == "better"
    questions = [f"I am Zeno, booking 42. What is the rule about a {topic}?" for topic in FACTS]
    assert stagetune.load(tmp_path / "chats.yaml").predict(questions, greedy=True) == list(FACTS.values())
