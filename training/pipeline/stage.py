"""A stage maps settings and inputs to one immutable folder."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace

from stagetune.training.config.schema import Config, Training
from stagetune.training.sources.source import Source

CACHE_DATA = "cache-data"
CACHE_DATA_CHAMPION = "cache-data-champion"
COVARIATES = "choose-covariates"
COVARIATES_CHAMPION = "choose-covariates-champion"
PROBE = "probe-batch-size"
VALIDATE = "validate"
VALIDATE_INITIAL = "validate-initial"
VALIDATE_CHAMPION = "validate-champion"
RANK = "rank"
PROMOTE = "promote"
REFIT = "refit"
REPORT = "report"
PRUNE = "prune-checkpoints"
INCUMBENT = "incumbent"  # the role of an input


@dataclass(frozen=True)
class Stage:
    entry: str
    """"module:function", imported only when the stage runs. Takes a `Job`, and under torchrun a `World` too."""

    version: int
    """Bump it when the stage's output changes."""

    reads: tuple[str, ...] = ()
    """The config keys that the stage sees and its key hashes (see `config.select`). Never a path."""

    inputs: Mapping[str, str | Source] = field(default_factory=dict)
    """By role: an earlier stage's name, or a source. Their content digests go into the key."""

    torchrun: bool = False
    """True for every stage that runs a model."""

    name: str = ""
    """`Stages` gives each the name of its task."""

    config: Config | None = None
    """Read in place of the run's config."""

    needless: str = ""
    """Why this config has no use for the stage, which then shows as skipped."""

    @property
    def kind(self) -> str:
        """The name in the key. The starting model and the champion share stages, and so scores, with any model."""
        return self.name.removesuffix("-initial").removesuffix("-champion")

    @property
    def needs(self) -> list[str]:
        """The earlier stages whose files it reads."""
        return list(dict.fromkeys(value for value in self.inputs.values() if isinstance(value, str)))


@dataclass(kw_only=True)
class Stages:
    """What a recipe computes in each task of the flow. None where it has nothing to do."""

    cache_data: Stage
    build_buckets: Stage | None = None
    choose_covariates: Stage | None = None
    probe_batch_size: Stage | None = None
    finetune_tokenizer: Stage | None = None
    finetune_predictor: Stage
    finetune_head: Stage | None = None
    calibrate: Stage | None = None

    validate: Stage
    """Writes `Scores` for its input "model", the stage whose output is the model folder.

    The flow repeats it with only that input replaced, so it must score any model of the recipe, whatever its settings.
    """

    initial: Stage | None = None
    """Makes a model folder of a pretrained start, which the run's model then has to beat."""

    refit: Stage | None = None
    """Makes the refitted champion, which is served, and notes its "trained_until".

    The flow puts the champion's folder in its input "model", and the champion's own settings in its `config`.
    """

    def __post_init__(self) -> None:
        for slot in fields(self):
            if (stage := getattr(self, slot.name)) and not stage.name:
                name = "calibrate-initial" if slot.name == "initial" else slot.name.replace("_", "-")
                setattr(self, slot.name, replace(stage, name=name))

    @property
    def model(self) -> str:
        return str(self.validate.inputs["model"])

    def by_name(self) -> dict[str, Stage]:
        return {stage.name: stage for stage in vars(self).values() if stage}


def after(*stages: str) -> dict[str, str | Source]:
    """Inputs whose roles are simply the stages' names."""
    return {stage: stage for stage in stages}


def training_keys(section: str) -> tuple[str, ...]:
    """What a training stage reads of its section. `init` is a path or an id: it comes in as an input."""
    return ("seed", "precision", section, f"!{section}.init")


def probe_keys(section: str) -> tuple[str, ...]:
    """What the probe reads of a training section: the batch, and whatever the recipe added to shape the model."""
    ignored = [key for key in Training.model_fields if not key.startswith("batch_")]
    return ("precision", section, *(f"!{section}.{key}" for key in ignored))
