"""A stage maps settings and inputs to one immutable folder."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from stagetune.training.pipeline.config.schema import Training
from stagetune.training.pipeline.sources.source import Source

PROBE = "probe-batch-size"
VALIDATE = "validate"
VALIDATE_INITIAL = "validate-initial"
VALIDATE_CHAMPION = "validate-champion"
PROMOTE = "promote"
PRUNE = "prune-checkpoints"


@dataclass(frozen=True)
class Stage:
    name: str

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

    probed: bool = False
    """Also receives the probe's result, which stays out of the key."""

    @property
    def kind(self) -> str:
        """The name in the key. The starting model and the champion share stages, and so scores, with any model."""
        return self.name.removesuffix("-initial").removesuffix("-champion")

    @property
    def needs(self) -> list[str]:
        """The stages that must finish first."""
        stages = [value for value in self.inputs.values() if isinstance(value, str)]
        return list(dict.fromkeys([*stages, PROBE] if self.probed else stages))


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
