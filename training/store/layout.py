"""The shapes of the names that a store makes. It may share its folder with a user's files, which have other names."""

import re
from pathlib import Path

FORMAT_FILE = "stagetune-store.json"

LOG_FOLDER = "_log"
"""Output files under this folder are stored but left out of the content digest: the place for timings."""

KEY = re.compile(r"[0-9a-f]{24}")
ATTEMPT = re.compile(r"[0-9a-f]{12}")
WORK = re.compile(rf"{KEY.pattern}-\d+")
CHECKPOINT = re.compile(r"step-\d{9}-[0-9a-f]{8}")
JOB = re.compile(rf"{KEY.pattern}-\w+")
LEASE = re.compile(r"[^.]+\.[0-9a-f]{8}\.(json|empty)")

_OWN = re.compile(
    rf"({FORMAT_FILE}|artifacts/[^/]+/{KEY.pattern}|work/{WORK.pattern}|names/[^/]+/[^/]+|leases/{LEASE.pattern})(/|$)"
    r"|cache/(names|jobs)/"
)


def is_in_a_store(path: Path) -> bool:
    """Whether this absolute path is one that some local store keeps for itself."""
    return any(_OWN.match(path.relative_to(root).as_posix()) and (root / FORMAT_FILE).exists() for root in path.parents)
