"""The part of validate that measures each covariate."""

from typing import Any

from stagetune.training.engine.world import World
from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.folder import Ladder
from stagetune.training.forecasting.scoring.gains import Losses, gains, losses_of, without
from stagetune.training.forecasting.stages.rolling import forecast_all
from stagetune.training.pipeline.job import Job
from stagetune.training.pipeline.scores import Study
from stagetune.training.pipeline.significance import Blocks


def covariate_gains(job: Job[Any], world: World, ladder: Ladder, known: Histories, blocks: Blocks) -> Study:
    """Below the backbone, which would take a long pass for each column."""
    card, batches = ladder.model.card, ladder.batches(known, runs_backbone=False)
    forecaster = ladder.with_head
    assert forecaster

    def losses(histories: Histories) -> Losses:
        return losses_of(forecast_all(job, world, {"": forecaster}, histories, batches)[""], card.lookback)

    lacking = {each.name: losses(without(known, each.name)) for each in card.covariates if each.effects}
    return gains(card.covariates, losses(known), lacking, blocks, ladder.model.ranker is not None)
