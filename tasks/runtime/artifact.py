"""What one task hands to the next."""

from collections.abc import Mapping

from stagetune.training.pipeline.outcome import Outcome
from stagetune.training.store.artifacts import Manifest


class Artifact:
    """A task's stored output, and that of every stage it was made from.

    A plain class, since Prefect would search through a dataclass at every call.
    """

    def __init__(self, manifests: Mapping[str, Manifest], outcome: Outcome | None = None) -> None:
        self.manifests = manifests  # by stage name; a stage that is skipped or still to be run has none
        self.outcome = outcome  # None where the recipe has no such stage

    @staticmethod
    def joining(*artifacts: "Artifact | None") -> "Artifact":
        return Artifact({name: manifest for each in artifacts if each for name, manifest in each.manifests.items()})

    def followed_by(self, outcome: Outcome, manifest: Manifest | None = None) -> "Artifact":
        return Artifact({**self.manifests, outcome.name: manifest} if manifest else self.manifests, outcome)
