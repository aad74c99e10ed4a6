"""Folders that hold copies of a user's data: closed to other accounts and left out of git, unless shared on purpose."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from stagetune.training.base.errors import InputError

_OWNER_ONLY = 0o700
_IGNORE, _EVERYTHING = ".gitignore", b"*\n"


def make_private(root: Path, *own_folders: str) -> None:
    """Makes whichever of these is missing. A folder that is there keeps its permissions.

    The root may be one that the user made, with their own files in it, so each of ours below it protects itself.
    """
    root.mkdir(_OWNER_ONLY, parents=True, exist_ok=True)
    _refuse_if_planted(root)
    if not any(root.iterdir()):
        (root / _IGNORE).write_bytes(_EVERYTHING)
    is_ignored = (root / _IGNORE).is_file() and (root / _IGNORE).read_bytes() == _EVERYTHING
    for folder in (root / name for name in own_folders):
        with suppress(FileExistsError):
            folder.mkdir(_OWNER_ONLY | _granted_to_group(root.stat()))
            if not is_ignored:
                (folder / _IGNORE).write_bytes(_EVERYTHING)
        _refuse_if_planted(folder)


def _refuse_if_planted(folder: Path) -> None:
    status, around = folder.stat(), folder.parent.stat()
    is_anothers = status.st_uid not in (os.geteuid(), 0, around.st_uid)
    is_shared = _granted_to_group(status) and status.st_gid in (os.getegid(), *os.getgroups())
    if is_anothers and not is_shared and around.st_mode & stat.S_IWOTH:  # as in /tmp
        raise InputError(
            "another account made this folder, and could read the data or change the jobs in it",
            place=str(folder),
            fix="choose a place of your own, or have its owner share it with a group of yours, with mode 2770",
        )


def _granted_to_group(status: os.stat_result) -> int:
    """Its group's permissions, if they were set apart from everyone's: 770 and 750 are meant, 755 is a default."""
    group = status.st_mode & stat.S_IRWXG
    return group if group >> 3 != status.st_mode & stat.S_IRWXO else 0
