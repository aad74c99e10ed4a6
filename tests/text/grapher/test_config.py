import pytest
import yaml

from stagetune.training.base.errors import InputError
from stagetune.training.engine.schedules import rate_schedule
from stagetune.training.pipeline.loading import load_config
from stagetune.training.text.grapher.config import REFERENCE_ENCODER, SMALL_ENCODER
from stagetune.training.text.grapher.recipe import RECIPE

# Every key of GraphER's config, with values that differ from this recipe's defaults.
THEIRS = {
    "model_name": "org/encoder",
    "name": "news",
    "max_width": 7,
    "hidden_size": 96,
    "dropout": 0.2,
    "ffn_mul": 3,
    "fine_tune": True,
    "subtoken_pooling": "first",
    "span_mode": "markerV0",
    "scorer": "dot",
    "num_heads": 6,
    "num_transformer_layers": 1,
    "num_steps": 500,
    "train_batch_size": 4,
    "eval_every": 50,
    "warmup_ratio": 20,
    "scheduler_type": "inverse_sqrt",
    "lr_encoder": "2e-5",
    "lr_others": "7e-5",
    "root_dir": "logs",
    "train_data": "data/news.json",
    "val_data_dir": "missing",
    "prev_path": "none",
    "size_sup": -1,
    "max_types": 9,
    "max_len": 200,
    "freeze_token_rep": False,
    "save_total_limit": 3,
    "max_top_k": 30,
    "add_top_k": 5,
    "shuffle_types": True,
    "random_drop": False,
    "max_neg_type_ratio": 1,
    "max_ent_types": 11,
    "max_rel_types": 13,
}


@pytest.fixture
def load(tmp_path):
    def load(document, *overrides):
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(document))
        return load_config({"grapher": RECIPE}, tmp_path / "config.yaml", overrides)[1]

    return load


def test_graphers_own_config_is_accepted(load, tmp_path):
    predictor = {
        "init": "org/encoder",
        "hidden_size": 96,
        "dropout": 0.2,
        "ffn_mul": 3,
        "graph_heads": 6,
        "graph_layers": 1,
        "steps": 9,
        "batch_size": 4,
        "validate_every": 50,
        "warmup": 20,
        "schedule": "inverse-sqrt",
        "encoder_learning_rate": 2e-5,
        "learning_rate": 7e-5,
        "max_top_k": 30,
        "add_top_k": 5,
        "type_dropout": 0,
    }
    data = {"path": "data/news.json", "max_length": 200, "max_width": 7, "max_types": 13}
    ours = {"recipe": "grapher", "name": "news", "data": data, "predictor": predictor}
    assert load(THEIRS, "predictor.steps=9") == load(ours | {"runtime": {"store": "logs"}, "retention": {"latest": 3}})
    assert load(THEIRS).predictor.steps == 500
    assert load(THEIRS).data.path == [str(tmp_path / "data" / "news.json")]


def test_graphers_polynomial_schedule_is_a_straight_line(load):
    share = rate_schedule(load(THEIRS | {"scheduler_type": "polynomial", "warmup_ratio": 0}).predictor, 99)
    assert share(49) == pytest.approx(0.5)


@pytest.mark.parametrize(("width", "like"), [(384, SMALL_ENCODER), (768, REFERENCE_ENCODER), (48, "scratch:tiny")])
def test_a_saved_model_gets_the_defaults_of_its_encoder(load, tmp_path, width, like):
    (tmp_path / "news-v1").mkdir()
    (tmp_path / "news-v1/grapher.json").write_text("{}")
    (tmp_path / "news-v1/config.json").write_text(f'{{"hidden_size": {width}}}')
    saved, named = (
        load({"recipe": "grapher", "data": {"path": "a.json"}, "predictor": {"init": init}}).predictor
        for init in ("news-v1", like)
    )
    assert saved.model_dump(exclude={"init"}) == named.model_dump(exclude={"init"})


def test_freezing_and_continuing(load):
    assert load(THEIRS | {"fine_tune": False}).predictor.freeze_encoder
    assert load(THEIRS | {"freeze_token_rep": True}).predictor.freeze_encoder
    assert load(THEIRS | {"prev_path": "org/earlier"}).predictor.init == "org/earlier"


@pytest.mark.parametrize(
    ("change", "message"),
    [({"span_mode": "conv_max"}, "set span_mode: markerV0"), ({"num_step": 5}, "did you mean num_steps")],
)
def test_what_cannot_be_honoured_is_refused(load, change, message):
    with pytest.raises(InputError, match=message):
        load(THEIRS | change)


@pytest.mark.parametrize(
    ("override", "message"), [("predictor.init=scratch:huge", "scratch:tiny"), ("predictor.hidden_size=50", "multiple")]
)
def test_a_model_that_cannot_be_built_is_refused(load, override, message):
    with pytest.raises(InputError, match=message):
        load({"recipe": "grapher", "data": {"path": "data.json"}}, override)
