"""Fingerprints let whoever has them test whether a text was trained on, so an export leaves them behind.

They stay with the account that made it. Its own runs can then start from the export, and still know what it has seen.
"""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from stagetune.training.base.errors import StagetuneError
from stagetune.training.base.hashing import digest_json
from stagetune.training.files.output import writing
from stagetune.training.store.privacy import make_private
from stagetune.training.store.store import user_folder


def withheld_for(card: Mapping[str, Any]) -> Path:
    """Where the fingerprints of the export with this card are, if this account made it."""
    return user_folder() / "fingerprints" / f"{digest_json(card.get('version'))[:32]}.json"


def withhold(fingerprints: Path, card: Mapping[str, Any]) -> None:
    kept = withheld_for(card)
    with suppress(OSError, StagetuneError):  # a home may be read-only, and a run that misses them says so
        make_private(user_folder(), kept.parent.name)
        with fingerprints.open("rb") as source, writing(kept) as target:
            shutil.copyfileobj(source, target)
    fingerprints.unlink()
