import json
import shutil
from pathlib import Path

import pytest
import transformers
from safetensors.torch import load_file

from stagetune.training.base.errors import InputError
from stagetune.training.pipeline.loading import config_from_overrides, load_config
from stagetune.training.text.grapher.demo import made_up
from stagetune.training.text.grapher.recipe import RECIPE
from tests.support.facts import tells
from tests.support.runs import ran, run_inline
from tests.text.grapher.case import CASE

NO_PROBE = "runtime.micro_batch=8"


def folders(result):
    return {stage.name: Path(stage.path) for stage in result.stages if stage.path}


def read(path):
    return json.loads(path.read_bytes())


def continuing(demo, folder):
    """The small case, starting from the demo's trained model."""
    return CASE.write(folder), f"predictor.init={demo[1].model}", "predictor.steps=0", NO_PROBE


def test_the_demo_learns_and_reports(demo):
    _, result = demo
    assert result.metrics["model"]["entity_f1"] > 95
    assert result.metrics["model"]["relation_f1"] > 90
    assert (result.versus["baseline"], result.promoted) == ("better", True)
    assert set(read(folders(result)["validate"] / "by_type.json")["relation"]) == {"based_in", "lives_in", "works_for"}
    assert "Relations by type" in Path(result.report).read_text(encoding="utf-8")


def test_test_labels_reach_neither_the_model_nor_its_thresholds_nor_its_predictions(demo, tmp_path):
    arguments = continuing(demo, tmp_path)
    honest = run_inline(*arguments)
    predictions = (folders(honest)["validate"] / "predictions.jsonl").read_bytes()
    model = {path.name: path.read_bytes() for path in Path(honest.model).iterdir()}

    test = tmp_path / "data" / "test.json"
    wrong = {"entities": [[0, 0, "planet"], [1, 3, "town"]], "relations": [[1, 0, "orbits"]]}
    test.write_text(json.dumps([record | wrong for record in read(test)]))
    spoilt = run_inline(*arguments)

    assert "finetune-predictor" not in ran(spoilt)
    assert {path.name: path.read_bytes() for path in Path(spoilt.model).iterdir()} == model
    assert (folders(spoilt)["validate"] / "predictions.jsonl").read_bytes() == predictions
    assert honest.metrics["model"]["relation_f1"] > 90
    assert spoilt.metrics["model"]["relation_f1"] == 0
    assert any("count as misses: orbits" in warning for warning in spoilt.warnings)


def test_continuing_keeps_the_architecture_and_scores_the_start(demo, tmp_path):
    result = run_inline(*continuing(demo, tmp_path), "predictor.steps=2", "predictor.freeze_encoder=true")
    before, after = Path(demo[1].model), Path(result.model)
    assert read(after / "grapher.json")["architecture"] == read(before / "grapher.json")["architecture"]
    assert result.metrics["initial"]["relation_f1"] > 90
    for name, unchanged in {"model.safetensors": True, "heads.safetensors": False}.items():
        old, new = load_file(before / name), load_file(after / name)
        assert all(old[key].equal(new[key]) for key in old) == unchanged


def test_wide_spans_and_truncated_text_count_as_misses(demo, tmp_path):
    arguments = continuing(demo, tmp_path)
    record = {
        "tokenized_text": ["Kala", "Morsen", "works", "for", "Dilba", "Labs", "in", "Torra", "."],
        "entities": [[0, 1, "person"], [4, 5, "company"], [7, 7, "town"], [0, 5, "person"]],
        "relations": [[0, 1, "works_for"], [0, 2, "lives_in"]],
    }
    (tmp_path / "data" / "test.json").write_text(json.dumps([record]))
    result = run_inline(*arguments, "data.max_length=7")
    assert (result.metrics["model"]["entity_recall"], result.metrics["model"]["relation_recall"]) == (50, 50)
    (warning,) = (warning for warning in result.warnings if warning.startswith("Counted as misses"))
    assert "(3 words): 1;" in warning and "past the cut: 1;" in warning and "relations of those entities: 1" in warning


def test_a_pretrained_encoder_gains_the_markers(tmp_path):
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "works", "for", "in"]
    encoder = tmp_path / "encoder"
    transformers.BertTokenizer({token: index for index, token in enumerate(tokens)}).save_pretrained(encoder)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    transformers.BertModel(transformers.BertConfig(vocab_size=len(tokens), **sizes)).save_pretrained(encoder)
    result = run_inline(CASE.write(tmp_path), f"predictor.init={encoder}", "predictor.steps=1", NO_PROBE)
    assert "initial" not in result.metrics
    assert transformers.AutoModel.from_pretrained(result.model).get_input_embeddings().num_embeddings == len(tokens) + 3
    assert [token["content"] for token in read(Path(result.model, "tokenizer.json"))["added_tokens"][-3:]] == [
        "<<ENT>>",
        "<<REL>>",
        "<<SEP>>",
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"entities": [[0, 99, "town"]]}, r"train\.json, line 1, record 1: entity \[0, 99, \"town\"\] is out of range"),
        ({"entities": [], "relations": []}, "none of the 5 training sentences has an entity"),
    ],
)
def test_bad_data_stops_the_run(tmp_path, change, message):
    config = CASE.write(tmp_path)
    (tmp_path / "data" / "train.json").write_text(json.dumps([record | change for record in made_up(5)]))
    with pytest.raises(InputError, match=message):
        run_inline(config)


def test_init_holds_out_the_files_named_for_it(tmp_path):
    CASE.write(tmp_path)
    (tmp_path / "data" / "README.md").write_text("Not data.")
    shutil.copy(tmp_path / "data" / "dev.json", tmp_path / "data" / "train_dev.json")
    _, pooled = config_from_overrides({"grapher": RECIPE}, ["recipe=grapher", f"data.path={tmp_path / 'data'}"])
    (tmp_path / "mine.yaml").write_text(RECIPE.suggest(pooled, "data"))
    document = RECIPE.inspect(load_config({"grapher": RECIPE}, tmp_path / "mine.yaml")[1]).document
    assert document["splits"] == RECIPE.inspect(pooled).document["splits"]
    assert {name: split["sentences"] for name, split in document["splits"].items()} == {
        "train": 82,
        "validation": 10,
        "test": 16,
    }
    assert any(tells(warning, "train", 10, "10 validation") for warning in document["warnings"])
