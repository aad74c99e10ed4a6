"""What a flow does its work with: one `Run`, or something that makes several, as a sweep does."""

from collections.abc import Callable
from typing import Any, Protocol

from stagetune.training.config.schema import Config


class Work(Protocol):
    """Prepared and checked, by the command that starts the flow or else from a deployment's parameters."""

    in_flow_run: bool

    @property
    def config(self) -> Config: ...

    @property
    def has_news(self) -> bool:
        """False if it found nothing to do."""

    def walk(self, body: Callable[[Any], object]) -> None: ...

    def warn(self, message: str) -> None: ...

    def document(self) -> dict[str, Any]:
        """The command's JSON. After a failure, as much of it as there is."""

    def conclusion(self) -> str:
        """A line for the flow run's final state."""
