"""stagetune.json: what makes a folder of weights a Stagetune model."""

import json
import shutil
from pathlib import Path
from typing import Any

from stagetune.training.base.errors import InputError
from stagetune.training.store import migration

CARD_FILE = "stagetune.json"
CARD_FORMAT = 1
ADAPTER_FOLDER = "adapter"  # beside merged weights that were tuned with LoRA
ADAPTER_CONFIG = "adapter_config.json"


def write_card(folder: Path, recipe: str, **fields: object) -> None:
    card = {"format": CARD_FORMAT, "recipe": recipe, **fields}
    (folder / CARD_FILE).write_text(json.dumps(card, indent=1, sort_keys=True, ensure_ascii=False), encoding="utf-8")


def copy_adapter(trained: Path, folder: Path) -> None:
    """For a stage that writes a trained model's weights again."""
    if (trained / ADAPTER_FOLDER).is_dir():
        shutil.copytree(trained / ADAPTER_FOLDER, folder / ADAPTER_FOLDER, copy_function=shutil.copyfile)


def read_card(folder: Path) -> dict[str, Any] | None:
    """None for a folder without one, such as a published model."""
    path = folder / CARD_FILE
    if not path.is_file():
        return None
    try:
        card = migration.card(json.loads(path.read_bytes()))
        newer = card["format"] > CARD_FORMAT
    except (ValueError, KeyError, TypeError):
        raise InputError("this is not a model card", place=str(path), fix="export the model again") from None
    if newer:
        raise InputError(
            f"the model has format {card['format']}, and this version reads up to {CARD_FORMAT}",
            place=str(path),
            fix="upgrade Stagetune",
        )
    return card
