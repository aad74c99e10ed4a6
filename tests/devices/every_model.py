"""Each kind of model at its smallest: its run, two of its steps and a prediction, on any device."""

import shutil
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

import stagetune
from stagetune.training.engine.learner import Learner, Tuning
from stagetune.training.engine.objective import Draw
from stagetune.training.forecasting.folder import load_card
from stagetune.training.forecasting.model.blend import Blend
from stagetune.training.forecasting.model.card import Weights
from stagetune.training.forecasting.model.targets import TARGETS
from tests.forecasting.case import CASE as FORECASTING
from tests.forecasting.made_up import walk
from tests.recipes.gradients import switch_off_dropout
from tests.support.runs import launch_inline, run_inline
from tests.text.causal_lm.case import CASE as CAUSAL_LM
from tests.text.grapher.case import CASE as GRAPHER
from tests.text.translation.case import CASE as TRANSLATION

WAITS = {"kronos": 1, "bolt": 7, "chronos2": 1, "causal-lm": 2, "translation": 2, "grapher": 5}
"""The most in a step of one micro-batch. Those of Bolt and the language model are transformers' own, but for one."""

_TEXT_CASES = {"causal-lm": CAUSAL_LM, "translation": TRANSLATION, "grapher": GRAPHER}


def case_and_overrides(name, request):
    """The Chronos models need their fixtures, `bolt` and `chronos2`."""
    if name in _TEXT_CASES:
        return _TEXT_CASES[name], []
    start = [] if name == "kronos" else [f"predictor.init={request.getfixturevalue(name)}", "predictor.fresh=false"]
    return FORECASTING, ["calibrate.blend=false", "tokenizer.steps=2", *start]


@pytest.fixture(scope="module")
def trained(request, tmp_path_factory):
    """By name: a model's folder, and its stages' specs."""

    @cache
    def train(name):
        (case, overrides), specs = case_and_overrides(name, request), {}

        def launcher(spec, emit):
            specs[spec.stage] = spec
            launch_inline(spec, emit)

        result = run_inline(
            case.write(tmp_path_factory.mktemp(name)), "predictor.steps=2", *overrides, launcher=launcher
        )
        return SimpleNamespace(case=case, specs=specs, model=Path(result.model))

    return train


def steps(run, world, waits=(), micro_batch=5):
    """By section: the second step's metrics, the held-out sums after it, and its waits."""
    found = {}
    torch.manual_seed(0)
    for section, (goal, _) in run.case.objectives(run.specs["probe-batch-size"].job(print), world).items():
        learner = Learner(goal, world, 0, Tuning())
        for module in learner.model.modules():
            switch_off_dropout(module)
        for seed in range(2):
            before = len(waits)
            draw = Draw(max(goal.buckets, key=lambda bucket: bucket.size), np.arange(5), seed, progress=0.9)
            learner.update(result := learner.gradient(draw, micro_batch, lambda: (False, True)), 1.0)
        waited = waits[before:]
        with torch.no_grad():
            held_out = goal.evaluate(learner.model.eval(), goal.held_out[0], np.arange(1))
        found[section] = SimpleNamespace(numbers={**held_out, **result.metrics}, waits=waited)
    return found


def head_losses(run, world, folder):
    """At each step of its whole stage, views and all. The backbone's branch has dropout, so its loss is left out."""
    spec, events = run.specs["finetune-head"], []
    folder.mkdir()
    spec.function()(spec.model_copy(update={"output": folder, "work": f"work/{folder.name}"}).job(events.append), world)
    return [event["metrics"][target] for event in events if event["kind"] == "step" for target in TARGETS]


def with_every_weight(run, folder):
    """So that what is served runs the head and the backbone."""
    card, half = load_card(shutil.copytree(run.model, folder, copy_function=shutil.copyfile)), Blend(centre=0.5)
    card.weights = dict.fromkeys(TARGETS, Weights(head=half, backbone=half))
    card.write(folder)
    return SimpleNamespace(case=run.case, model=folder)


def predict(run, device):
    with pytest.MonkeyPatch.context() as patch:
        for module in (
            "forecasting.commands.predict.loaded",
            "text.causal_lm.predict",
            "text.translation.predict",
            "text.grapher.extraction.extractor",
        ):
            patch.setattr(f"stagetune.training.{module}.resolve_device", lambda _: device)
        model = stagetune.load(run.model)
    if run.case is FORECASTING:
        return model.predict(walk(40, seed=3), paths=4)
    options = {"greedy": True} if run.case is CAUSAL_LM else {}
    return model.predict(
        ["Ada works in Paris .", "One"], **options | ({} if run.case is GRAPHER else {"max_new_tokens": 4})
    )


def assert_same_prediction(found, expected):
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(found, expected, rtol=1e-4)
    else:
        assert found == expected
