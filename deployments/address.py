"""Which Prefect server is there to talk to? Imports no Prefect, which takes seconds."""

import os
import tomllib
from contextlib import suppress
from pathlib import Path

import psutil
from pydantic import BaseModel

from stagetune.training.store.store import user_folder


def service_folder() -> Path:
    """Where `up` keeps its database and its logs."""
    return user_folder().resolve() / "service"


class RunningUp(BaseModel):
    """What `up` writes down so that other commands find it."""

    url: str
    pid: int
    generated_password: str | None = None

    def announce(self) -> Path:
        file = service_folder() / "up.json"
        file.write_text(self.model_dump_json(), encoding="utf-8")
        return file

    @classmethod
    def find(cls) -> "RunningUp | None":
        with suppress(OSError, ValueError, psutil.Error):
            found = cls.model_validate_json((service_folder() / "up.json").read_bytes())
            process = psutil.Process(found.pid)  # the file outlives kill -9, and ids are used again
            if "up" in process.cmdline() and process.uids().effective == os.geteuid():
                return found
        return None


def configured_url() -> str | None:
    """From PREFECT_API_URL or the active Prefect profile. An empty variable overrules the profile, as in Prefect."""
    if "PREFECT_API_URL" in os.environ:
        return os.environ["PREFECT_API_URL"] or None
    home = Path(os.environ.get("PREFECT_HOME") or "~/.prefect")
    file = Path(os.environ.get("PREFECT_PROFILES_PATH") or home / "profiles.toml").expanduser()
    with suppress(OSError, ValueError, KeyError, TypeError):
        saved = tomllib.loads(file.read_text(encoding="utf-8"))
        return str(saved["profiles"][os.environ.get("PREFECT_PROFILE") or saved["active"]]["PREFECT_API_URL"]) or None
    return None


def login_for(url: str) -> dict[str, str]:
    """The Prefect setting that gets this account into its own `up`, if that has generated a password."""
    up = RunningUp.find()
    return {"PREFECT_API_AUTH_STRING": up.generated_password} if up and up.url == url and up.generated_password else {}


def server_urls() -> list[str]:
    """In order of preference."""
    up = RunningUp.find()
    return list(dict.fromkeys(filter(None, [configured_url(), up.url if up else None])))
