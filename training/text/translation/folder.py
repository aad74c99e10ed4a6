"""What a model folder holds."""

import shutil
from pathlib import Path
from typing import Any

from stagetune.training.base.errors import InputError
from stagetune.training.pipeline.card import CARD_FILE, read_card
from stagetune.training.pipeline.job import Job
from stagetune.training.text.translation.config import TranslationConfig

RECIPE_NAME = "translation"
WEIGHTS_FILE = "model.safetensors"
TOKENIZER_FILES = ("source-tokenizer.json", "target-tokenizer.json")
MODEL_FILES = (CARD_FILE, WEIGHTS_FILE, *TOKENIZER_FILES)


def check_card(folder: Path, place: str | None = None) -> dict[str, Any]:
    card = read_card(folder)
    if card is None or card["recipe"] != RECIPE_NAME:
        raise InputError(
            "this is not a model of the translation recipe, which trains its own LSTM and cannot continue another "
            "tool's model, such as T5 or Marian",
            place=place or str(folder),
            fix="name a folder written by `stagetune models export` for a translation config"
            + (", or a preset such as scratch:small" if place else ""),
        )
    return card


def check_model_folder(folder: Path, place: str | None = None) -> dict[str, Any]:
    """Returns the card."""
    card = check_card(folder, place)
    if missing := [name for name in MODEL_FILES if not (folder / name).is_file()]:
        raise InputError(f"the model lacks {', '.join(missing)}", place=place or str(folder), fix="export it again")
    return card


def copy_starting_model(job: Job[TranslationConfig]) -> None:
    """Puts the starting model in the store, where it can be scored and become the champion."""
    from stagetune.training.text.fingerprints import inherit  # numpy, which planning does without

    check_model_folder(job.inputs["init"], "predictor.init")
    for name in MODEL_FILES:
        shutil.copyfile(job.inputs["init"] / name, job.output / name)
    inherit(job.output, job.inputs["init"])
    job.note(summary="the starting model as it is")
