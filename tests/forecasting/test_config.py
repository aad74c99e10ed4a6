from datetime import date

import pytest
from pydantic import ValidationError

from stagetune.training.forecasting.config import ForecastConfig
from tests.forecasting.made_up import PARITY


def config(data=None, **sections):
    return ForecastConfig.model_validate({"name": "test", "data": {"path": "bars", **(data or {})}, **sections})


def test_the_default_is_the_published_small_model_at_its_authors_rate():
    default = config()
    assert (default.predictor.init, default.predictor.learning_rate) == ("NeoQuasar/Kronos-small", 1e-5)
    assert (default.tokenizer.init, default.tokenizer.learning_rate) == ("NeoQuasar/Kronos-Tokenizer-base", 2e-4)


@pytest.mark.parametrize(
    ("predictor", "tokenizer"),
    [
        ("NeoQuasar/Kronos-mini@abc123", "NeoQuasar/Kronos-Tokenizer-2k"),
        ("scratch:tiny", "scratch:tiny"),
        ("scratch:small", "scratch:base"),
        (str(PARITY), str(PARITY)),
    ],
)
def test_the_tokenizer_is_the_predictors_partner(predictor, tokenizer):
    assert config(predictor={"init": predictor}, tokenizer={"steps": 1}).tokenizer.init == tokenizer


@pytest.mark.parametrize("predictor", ["someone/their-kronos", str(PARITY / "predictor")])
def test_a_predictor_without_a_known_partner_needs_its_tokenizer_named(predictor):
    with pytest.raises(ValidationError, match=r"set tokenizer\.init"):
        config(predictor={"init": predictor})
    assert config(predictor={"init": predictor}, tokenizer={"init": "someone/theirs"}).tokenizer.pretrained


@pytest.mark.parametrize("predictor", [{"init": "scratch:tiny"}, {"init": "scratch:base"}, {"fresh": True}])
def test_fresh_weights_get_a_far_higher_rate(predictor):
    assert config(predictor=predictor).predictor.learning_rate >= 50 * config().predictor.learning_rate


@pytest.mark.parametrize(
    ("given", "read"),
    [("AUTO", "auto"), ("15%", 0.15), (0, 0), ("90 d", "90d"), (date(2024, 1, 31), "2024-01-31T00:00:00")],
)
def test_split_sizes_have_one_spelling(given, read):
    assert config({"split": {"test": given}}).data.split.test == read


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"data": {"split": {"test": "3m"}}}, "a span"),
        ({"data": {"split": {"test": 2024}}}, "a start date"),
        ({"data": {"split": {"validation": 0}}}, "cannot be 0"),
        ({"data": {"split": {"validation": 0.5, "test": 0.5}}}, "nothing to train on"),
        ({"data": {"lookback": [64, 1]}}, "at least 2"),
        ({"predictor": {"init": "scratch:huge"}}, "choose scratch:tiny"),
    ],
)
def test_bad_settings_say_what_to_write(sections, message):
    with pytest.raises(ValidationError, match=message):
        config(**sections)
