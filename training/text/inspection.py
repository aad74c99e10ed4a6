"""What `inspect` shows and `init` writes for every text recipe."""

import glob
import json
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from stagetune.training.pipeline.recipe import Inspection
from stagetune.training.report.panel import Panel, Table
from stagetune.training.text.data_files import Files, named_as_held_out, training_files
from stagetune.training.text.splits import HELD_OUT, TextSplit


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


def hold_out_by_name(split: TextSplit, files: Files, path: str) -> dict[str, list[str]]:
    """If `path`, as YAML, is one folder, points `split` at the files there that are named after a split.

    Returns each split's files as the config should name them.
    """
    folder, written = yaml.safe_load(path), split.paths()
    if isinstance(folder, str) and not glob.has_magic(folder):
        for name, own in named_as_held_out(training_files(files)).items():
            if name not in written:
                setattr(split, name, [file.url for file in own])
                written[name] = [posixpath.join(folder, file.name) for file in own]
    return written
