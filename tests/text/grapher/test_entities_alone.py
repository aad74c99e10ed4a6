from pathlib import Path

import pytest

import stagetune
from stagetune.training.text.grapher.demo import made_up
from tests.support.runs import run_inline
from tests.text.causal_lm.chats import write_records
from tests.text.grapher import case


def test_gliners_records_train_a_model_that_is_judged_on_entities(tmp_path):
    config = case.write(tmp_path)
    for seed, (name, count) in enumerate({"train": 72, "dev": 10, "test": 30}.items()):
        records = ({"tokenized_text": it["tokenized_text"], "ner": it["entities"]} for it in made_up(count, seed))
        write_records(tmp_path / f"data/{name}.json", records)
    run_inline(config, "predictor.steps=0")
    result = run_inline(config, "predictor.steps=100", "predictor.hidden_size=48", "predictor.validate_every=100")
    assert result.metrics["model"]["entity_f1"] > 50
    assert not any("relation" in name for name in result.metrics["model"])
    assert result.promoted
    assert any("Entity F1" in line for line in result.verdict)
    assert "Sample entities" in Path(result.report).read_text()

    model = stagetune.load(config)
    (found,) = model.predict([made_up(1)[0]["tokenized_text"]])
    assert found["entities"]
    assert found["relations"] == []
    with pytest.raises(stagetune.InputError, match="learnt entities alone"):
        model.predict("A text.", relation_types="knows")
