"""With three processes the order in which gradients are added shows in their bytes; with two it cannot."""

import warnings

import numpy as np
import torch

from examples.regression.model import SquaredError
from stagetune.tasks.runtime.launch.launcher import launch
from stagetune.training.engine.learner import Learner, Tuning
from stagetune.training.engine.objective import Draw
from tests.support.runs import launch_inline, run_inline


def first_and_later_steps(job, world):
    """A resumed run takes as its first step what another run takes later."""
    warnings.simplefilter("error", FutureWarning)
    objective, same = SquaredError(job, world), {}
    objective.uses_every_parameter = True
    for rehearses in (True, False):
        learner, gradients = Learner(objective, world, 0, Tuning()), []
        assert not learner._forward.find_unused_parameters
        learner._needs_rehearsal &= rehearses
        for _ in range(2):
            learner.gradient(Draw(objective.buckets[0], np.arange(30), seed=1, progress=0), 5)
            gradients.append(torch.cat([parameter.grad.flatten() for parameter in learner.model.parameters()]))
        same[rehearses] = torch.equal(*gradients)
    job.note(same=same[True], same_without_rehearsal=same[False])


def test_without_the_search_for_unused_parameters_a_first_step_is_like_any_other(toy):
    facts = {}

    def launcher(spec, emit):
        if spec.stage == "finetune-predictor":
            launch(
                spec.model_copy(update={"entry": f"{__name__}:first_and_later_steps"}),
                lambda event: facts.update(event.get("facts", {})),
            )
        launch_inline(spec, emit)

    run_inline(
        toy, "runtime.processes=3", "runtime.device=cpu", "predictor.steps=0", "predictor.width=256", launcher=launcher
    )
    assert (facts["same"], facts["same_without_rehearsal"]) == (True, False)
