"""Upstream's finetune_csv YAML runs as it is, and the models land where upstream would put them."""

import shutil

import pytest
import yaml

from stagetune.training.base.errors import InputError, StagetuneError
from stagetune.training.forecasting.families.kronos.model.files import load_predictor, load_tokenizer, save_model
from stagetune.training.forecasting.model.delivery import deliver
from stagetune.training.pipeline.loading import load_config
from stagetune.training.recipes import RECIPES
from tests.forecasting.reading.support import as_csv, made_up, write
from tests.support.runs import ran, run_inline

CONFIG = """
data:
  data_path: "data/bars.csv"
  lookback_window: 16
  predict_window: 3
  max_context: 512
  clip: 4.0
  train_ratio: 0.9
  val_ratio: 0.1
  test_ratio: 0.0
training:
  tokenizer_epochs: 1
  epochs: 2
  batch_size: 64
  log_interval: 50
  num_workers: 6
  seed: 42
  tokenizer_learning_rate: 0.0002
  predictor_learning_rate: 1e-6
  adam_beta1: 0.8
  accumulation_steps: 2
model_paths:
  pretrained_tokenizer: "pretrained/tokenizer"
  pretrained_predictor: "pretrained/predictor"
  exp_name: "my exp"
  base_path: "finetuned/"
  base_save_path: ""
  finetuned_tokenizer: ""
experiment:
  train_tokenizer: yes
  skip_existing: false
device:
  use_cuda: false
"""
QUICK = ("validate.origins=4", "validate.paths=2", "runtime.micro_batch=64")


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tokenizer = load_tokenizer("tiny")
    save_model(tokenizer, tmp_path / "pretrained/tokenizer")
    save_model(load_predictor("tiny", tokenizer.shape), tmp_path / "pretrained/predictor")
    write(tmp_path / "data/bars.csv", as_csv(made_up(100, "h")))
    return write(tmp_path / "configs/upstream.yaml", CONFIG)


def edited(file, **sections):
    document = yaml.safe_load(CONFIG)
    for section, keys in sections.items():
        document[section] = document.get(section, {}) | keys
    return write(file, yaml.safe_dump(document))


def loaded(file, *overrides):
    return load_config(RECIPES, file, overrides)[1]


def saved(file, name):
    return file.parents[1] / "finetuned/my exp" / name / "best_model"


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


def test_the_settings_carry_over(file, tmp_path):
    config = loaded(file)
    data, tokenizer, predictor = config.data, config.tokenizer, config.predictor
    assert (config.name, config.seed, config.runtime.device) == ("my exp", 42, "cpu")
    assert (data.path, data.lookback, data.horizon, data.clip) == (str(tmp_path / "data/bars.csv"), 16, 3, 4)
    assert (data.split.validation, data.split.test) == (0.1, 0)
    assert (tokenizer.epochs, tokenizer.batch_size, tokenizer.learning_rate) == (1, 64, 2e-4)
    assert (predictor.epochs, predictor.learning_rate) == (2, 1e-6)
    assert (tokenizer.betas, predictor.betas) == ((0.9, 0.999), (0.8, 0.95))
    assert loaded(file, "data.lookback=8").data.lookback == 8


def test_the_other_spellings(file, tmp_path):
    paths = {"base_save_path": "out/{exp_name}/v1", "basemodel_save_name": "p", "pretrained_predictor": "Org/Model"}
    experiment = {"pre_trained": False, "pre_trained_predictor": True}
    config = loaded(edited(file, model_paths=paths, experiment=experiment, data={"train_ratio": 0.7}))
    assert config.deliver.predictor == str(tmp_path / "out/my exp/v1/p/best_model")
    assert (config.tokenizer.fresh, config.predictor.fresh, config.predictor.init) == (True, False, "Org/Model")
    assert config.data.split.test == 0.2


def test_paths_start_at_the_config_if_they_are_only_found_there(file, tmp_path, monkeypatch):
    moved = file.rename(tmp_path / "upstream.yaml")
    monkeypatch.chdir(tmp_path / "configs")
    assert loaded(moved).deliver.tokenizer == str(saved(file, "tokenizer"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("batch_size: 64", "batch_size: many", "line 14, training.batch_size: 'many' does not work here"),
        ("pretrained/tokenizer", "/xxx/Tokenizer", "line 23, model_paths.pretrained_tokenizer: there is no folder"),
        ("data_path", "datapath", "data.data_path: this key is required"),
    ],
)
def test_errors_name_upstreams_keys(file, old, new, message):
    with pytest.raises(InputError) as caught:
        loaded(write(file, CONFIG.replace(old, new)))
    assert message in str(caught.value)


@pytest.mark.slow
def test_the_phases_run_one_after_the_other(file, tmp_path):
    tokenizer, predictor = saved(file, "tokenizer"), saved(file, "basemodel")
    result = run_inline(file, *QUICK, "predictor.steps=0")
    assert next(stage.summary for stage in result.stages if stage.name == "promote").endswith(f"copied to {tokenizer}")
    trained = weights(tokenizer)
    assert trained != weights(tmp_path / "pretrained/tokenizer")
    assert not predictor.exists()

    second = (*QUICK, "tokenizer.steps=0")
    assert loaded(file, *second).tokenizer.init == str(tokenizer)
    model = tmp_path / run_inline(file, *second).model
    assert weights(predictor) == weights(model / "predictor") != weights(tmp_path / "pretrained/predictor")
    assert weights(tokenizer) == weights(model / "tokenizer") == trained

    shutil.rmtree(predictor)
    write(predictor, "a file in the way")
    with pytest.raises(StagetuneError, match="the trained models are kept"):
        run_inline(file, *second)
    predictor.unlink()
    assert ran(run_inline(file, *second)) == []
    load_predictor(predictor, load_tokenizer(tokenizer).shape)


def test_a_model_that_upstream_trained_is_never_lost(file, tmp_path):
    folder = saved(file, "tokenizer")
    save_model(load_tokenizer("tiny"), folder)
    theirs = weights(folder)
    kept = loaded(file, "deliver.skip_existing=true")
    assert (kept.tokenizer.init, kept.tokenizer.trains, kept.deliver.tokenizer) == (str(folder), False, None)
    assert kept.predictor.trains

    run_inline(file, *QUICK)
    assert weights(folder.with_name("best_model.previous")) == theirs != weights(folder)
    assert loaded(file, "deliver.skip_existing=true").tokenizer.trains  # ours, so the store knows if it is current
    deliver(tmp_path / "pretrained", loaded(file).deliver)
    assert weights(folder) == weights(tmp_path / "pretrained/tokenizer")
    assert sorted(path.name for path in folder.parent.iterdir()) == ["best_model", "best_model.previous"]


def test_an_untrained_fresh_model_is_never_used(file):
    fresh = edited(file, experiment={"pre_trained": False})
    assert not loaded(fresh, "predictor.steps=0").promote.enabled
    with pytest.raises(InputError, match="there is no fine-tuned one"):
        loaded(fresh, "tokenizer.steps=0")
