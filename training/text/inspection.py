"""What `inspect` shows and `init` writes for every text recipe."""

import glob
import json
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from stagetune.training.pipeline.panel import Panel, Table
from stagetune.training.pipeline.recipe import Inspection
from stagetune.training.sources.source import SourceFile
from stagetune.training.text.splits import HELD_OUT


def inspection(
    document: dict[str, Any], panels: Sequence[Panel], repairs: Mapping[str, int], warnings: Sequence[str]
) -> Inspection:
    shown = list(panels)
    if made := [[name.replace("_", " "), f"{count:,}"] for name, count in repairs.items() if count]:
        shown.append(Panel("Repairs", table=Table(["Repair", "Count"], made)))
    if warnings:
        shown.append(Panel("Warnings", "\n".join(warnings)))
    return Inspection(document | {"repairs": dict(repairs), "warnings": list(warnings)}, shown)


@dataclass(frozen=True)
class Suggestion:
    """A recipe's part of the config that `init` writes."""

    comments: Sequence[str]

    share: float
    """For each held-out split that has no files of its own."""

    data: Sequence[str]
    """Lines of the `data` section."""

    sections: str

    def config_text(self, recipe: str, path: str, held_out: Mapping[str, list[str]], encoding: str | None) -> str:
        own = {name: paths if len(paths) > 1 else paths[0] for name, paths in held_out.items()}
        split = ", ".join(f"{name}: {as_yaml(own.get(name, self.share))}" for name in HELD_OUT)
        data = [f"path: {path}", f"split: {{{split}}}  # shares, or files, which are then not trained on", *self.data]
        if encoding:
            data.append(f"encoding: {as_yaml(encoding)}")
        comments = (f"# {' '.join(comment.split())}" for comment in self.comments)
        return "\n".join([*comments, f"recipe: {recipe}", "data:", *(f"  {line}" for line in data), self.sections])


def as_yaml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def as_written(files: Sequence[SourceFile], path: str) -> list[str]:
    """As a config should name these files, which were found under `path`, in YAML."""
    folder = yaml.safe_load(path)
    is_folder = isinstance(folder, str) and not glob.has_magic(folder)
    return [posixpath.join(folder, file.name) if is_folder else file.url for file in files]
