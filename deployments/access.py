"""Who may use `up`, which is to run code as its owner: the password, and the folder that holds it and the database."""

import os
import secrets
import stat
from contextlib import suppress
from pathlib import Path

from stagetune.deployments.address import service_folder
from stagetune.training.base.errors import InputError
from stagetune.training.store.privacy import make_private

PASSWORD_SETTINGS = ("PREFECT_SERVER_API_AUTH_STRING", "PREFECT_API_AUTH_STRING")


def given_password() -> str | None:
    for name in PASSWORD_SETTINGS:
        if password := os.environ.get(name):
            if not (password.partition(":")[2] and password.isascii()):
                raise InputError("this is not USER:PASSWORD in ASCII", place=name, fix="set it like admin:PASSWORD")
            return password
    return None


def generated_password() -> str:
    """The same at every start, so that browsers and shells that know it go on working."""
    file = service_folder() / "password"
    file.touch(0o600)
    if not file.read_text().strip().partition(":")[2]:
        file.write_text(f"stagetune:{secrets.token_urlsafe(24)}\n")
    return file.read_text().strip()


def secure_service_folder() -> None:
    """Makes it this account's alone. Refuses one that another account could swap for its own."""
    folder = service_folder()
    make_private(folder.parent, folder.name)
    for step in (*reversed(folder.parents), folder):
        status = step.stat()
        if status.st_uid not in (os.geteuid(), Path("/").stat().st_uid, 0):
            raise _refusal(step, "another account owns this folder")
        keeps_entries = status.st_mode & stat.S_ISVTX and step in folder.parent.parents  # the demo is beside ours
        if _others_may_write(status) and not keeps_entries:
            raise _refusal(step, "other accounts may write to this folder")
        if not status.st_mode & (stat.S_IXGRP | stat.S_IXOTH):  # no one else gets any further
            break
    folder.chmod(0o700)


def _others_may_write(status: os.stat_result) -> bool:
    import grp  # not at the top, where Windows would fail before it is told why
    import pwd

    group_write = stat.S_IWGRP
    with suppress(KeyError):  # many systems give each user a group of their own, and let it write by default
        group = grp.getgrgid(status.st_gid)
        if {group.gr_name, *group.gr_mem} == {pwd.getpwuid(status.st_uid).pw_name}:
            group_write = 0
    return bool(status.st_mode & (group_write | stat.S_IWOTH))


def _refusal(folder: Path, why: str) -> InputError:
    fix = "set STAGETUNE_HOME to a folder that only you can change, or close this one with `chmod go-w`"
    return InputError(f"{why}, and could run code as you through the service's files", place=str(folder), fix=fix)
