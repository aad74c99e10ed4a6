import pytest

import stagetune
from stagetune.training.base.redaction import redact
from stagetune.training.pipeline.loading import load_config
from stagetune.training.recipes import RECIPES


def load(tmp_path, text, *overrides):
    (tmp_path / "weekly run.yaml").write_text(f"data:\n  path: prices\n{text}")
    return load_config(RECIPES, tmp_path / "weekly run.yaml", overrides)[1]


def test_only_the_data_is_required(tmp_path):
    config = load(tmp_path, "predictor:\n")
    assert (config.name, config.recipe, config.predictor.init) == ("weekly run", "forecast", "NeoQuasar/Kronos-small")
    assert (config.data.path, config.runtime.store) == (str(tmp_path / "prices"), str(tmp_path / ".stagetune"))


def test_paths_in_overrides_start_at_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    config = load(tmp_path, "runtime: {store: kept}\n", "data.path=other/*.csv")
    assert (config.data.path, config.runtime.store) == (str(tmp_path / "elsewhere/other/*.csv"), str(tmp_path / "kept"))


def test_values_mean_what_people_mean(tmp_path):
    overrides = ("predictor.epochs=2", "data.lookback=[32, 64]", "schedule.cron=*/5 * * * *", "seed=3")
    config = load(tmp_path, "name: 000001\npredictor: {learning_rate: 1e-5, steps: 5}\n", *overrides)
    assert (config.name, config.predictor.learning_rate, config.seed) == ("000001", 1e-5, 3)
    assert (config.predictor.steps, config.predictor.epochs, config.schedule.cron) == (None, 2, "*/5 * * * *")


@pytest.mark.parametrize(
    ("text", "override", "message"),
    [
        (
            "predictor:\n  learning_rat: 1\n",
            None,
            r"line 4, predictor.learning_rat: unknown key\n.*predictor.learning_rate",
        ),
        ("lookback: 5\n", None, r"line 3, lookback: unknown key\n.*did you mean data.lookback"),
        ("predictor: {steps: -1}\n", None, r"predictor.steps: -1 does not work here\n.*greater than or equal to 0"),
        ("predictor: {steps: 1, epochs: 1}\n", None, "steps and epochs are both set"),
        ("predictor: 5\n", None, "section of `key: value` lines"),
        ("name: default\n", None, "reserved"),
        ("name: ../up\n", None, "letters, digits"),
        ("recipe: chronos\n", None, "line 3, recipe: there is no recipe 'chronos'"),
        ("", "runtime.memory_limit=lots", r"override runtime.memory_limit.*\n.*512MB"),
        ("", "runtime.checkpoint_every=often", "30s, 5m or 2h"),
        ("", "predictor.learning_rate=nan", "finite"),
        ("", "seed", "write KEY=VALUE"),
    ],
)
def test_a_mistake_is_named_with_its_place_and_its_fix(tmp_path, text, override, message):
    with pytest.raises(stagetune.InputError, match=message):
        load(tmp_path, text, *filter(None, [override]))


def test_secrets_are_hidden(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "hunter2hunter2")
    text = "key hunter2hunter2, s3://id:se/cret@bucket/a, https://host:8443/a@b.csv?sig=abc and a@b.example"
    assert redact(text) == "key ***, s3://***@bucket/a, https://host:8443/a@b.csv?*** and a@b.example"


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("predictor: {gradient_accumulation_steps: 4}", "predictor.batch_size: it is the whole batch"),
        ("num_train_epochs: 3", "predictor.epochs"),
        ("recipe: causal-lm\npredictor: {lora: {r: 8}}", "predictor.lora.rank"),
        ("recipe: causal-lm\nmax_seq_length: 8", "data.context"),
        ("recipe: grapher\npredictor: {lr_encoder: 0.1}", "predictor.encoder_learning_rate"),
        ("recipe: translation\nmax_seq_length: 8", "data.max_length"),
    ],
)
def test_another_tools_key_is_answered_with_ours(tmp_path, text, fix):
    with pytest.raises(stagetune.InputError, match=f"here that is {fix}"):
        load(tmp_path, text)
