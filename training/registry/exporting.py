"""What `models export` can be asked for, beyond a plain copy."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable


@dataclass(frozen=True)
class ExportOptions:
    dtype: str | None = None
    adapter: bool = False


@runtime_checkable
class FinishesExports(Protocol):
    def finish_export(self, model: Path, copy: Path, options: ExportOptions) -> None:
        """Changes the copy, which holds the model or its adapter."""
