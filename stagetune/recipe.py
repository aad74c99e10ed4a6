"""What a user's own recipe is written against. Importing this loads no torch; `stagetune.trainer` has that half."""

from stagetune.training.config.schema import Config, DataSection, Section, Training
from stagetune.training.config.values import Location
from stagetune.training.files.output import writing
from stagetune.training.pipeline.card import write_card
from stagetune.training.pipeline.job import Job
from stagetune.training.pipeline.recipe import PredictRequest, Recipe
from stagetune.training.pipeline.scores import Comparison, Metric, Scores
from stagetune.training.pipeline.significance import probability_better
from stagetune.training.pipeline.stage import Stage, Stages, probe_keys, training_keys
from stagetune.training.sources.resolver import Resolver
from stagetune.training.sources.source import Source

__all__ = [
    "Comparison",
    "Config",
    "DataSection",
    "Job",
    "Location",
    "Metric",
    "PredictRequest",
    "Recipe",
    "Resolver",
    "Scores",
    "Section",
    "Source",
    "Stage",
    "Stages",
    "Training",
    "probability_better",
    "probe_keys",
    "training_keys",
    "write_card",
    "writing",
]
