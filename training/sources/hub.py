"""Starting models on the Hugging Face Hub, pinned to the revision that a run saw when it began."""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from stagetune.training.base.errors import InputError, StagetuneError
from stagetune.training.base.hashing import digest_file, digest_json, file_stamps
from stagetune.training.sources.source import Source

_TIMEOUT_SECONDS = 5
_ANCHOR_FILES = ("config.json", "tokenizer_config.json")  # every model has the first; a lone tokenizer the second
_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "*.py"]
_OTHER_WAYS = "name a local folder that holds the model, or scratch:PRESET to train a fresh one"


def hub_source(init: str, key: str, weights: bool = True) -> Source:
    repository, _, revision = init.partition("@")
    commit = _commit(repository, revision or "main", key)
    download = cache(lambda: _download(repository, commit, key, weights))
    return Source(
        digest_json([repository, commit] if weights else [repository, commit, "without weights"]),
        label=f"{repository}@{commit[:8]}",
        folder=lambda: _unaltered(download()),
    )


def small_files(init: str, key: str) -> Path:
    """A folder with the config and the tokenizer of a starting model, whether it is here or on the Hub."""
    if not Path(init).is_absolute():
        repository, _, revision = init.partition("@")
        return _download(repository, _commit(repository, revision or "main", key), key, weights=False)
    if not Path(init).is_dir():
        raise InputError(f"there is no folder {init}", place=key, fix="name a folder, a Hub id or scratch:PRESET")
    return Path(init)


def _unaltered(snapshot: Path) -> Path:
    """The Hub's cache links each large file to a blob named by its SHA-256, and never looks at it again."""
    for file, stamp in file_stamps(filter(Path.is_symlink, snapshot.iterdir())).items():
        if re.fullmatch(r"[0-9a-f]{64}", expected := file.readlink().name) and _digest(file, stamp) != expected:
            fix = f"delete {file.resolve()}, and run it again to fetch it afresh"
            raise InputError("this copy is not what the Hub sent", place=str(file), fix=fix)
    return snapshot


@cache
def _digest(file: Path, _stamp: object) -> str:
    return digest_file(file)


def _commit(repository: str, revision: str, key: str) -> str:
    """Asks the Hub; if it does not answer, falls back on the revision last downloaded."""
    from huggingface_hub import constants, errors, get_hf_file_metadata, hf_hub_url

    pointer = _cache_folder(repository) / "refs" / revision
    problem = "HF_HUB_OFFLINE is set"
    for anchor in () if constants.HF_HUB_OFFLINE else _ANCHOR_FILES:
        try:
            url = hf_hub_url(repository, anchor, revision=revision)
            commit = get_hf_file_metadata(url, timeout=_TIMEOUT_SECONDS).commit_hash
        except errors.EntryNotFoundError:
            problem = "it has no config.json"
            continue
        except errors.HfHubHTTPError as error:
            status = error.response.status_code
            meaning = "no such model, or no access to it" if status in (401, 403, 404) else "it is busy or out of order"
            problem = f"{constants.ENDPOINT} answered {status}: {meaning}"
        except Exception as error:  # the HTTP client's own errors differ between versions of the Hub library
            problem = f"{constants.ENDPOINT} cannot be reached ({type(error).__name__})"
        else:
            if commit:
                return _remembered(pointer, commit)
            problem = f"{constants.ENDPOINT} did not name a revision"
        break
    known = pointer.read_text() if pointer.is_file() else ""
    if known and (_cache_folder(repository) / "snapshots" / known).is_dir():
        return known
    raise InputError(
        f"{repository} is not a folder here and cannot be fetched from the Hub: {problem}",
        place=key,
        fix=f"check the id, the network and HF_TOKEN; or {_OTHER_WAYS}",
    )


def commit_in(label: str) -> str:
    """For the label of a `hub_source`: in full if it is in this machine's cache, and otherwise abbreviated."""
    repository, _, start = label.partition("@")
    return next((found.name for found in _cache_folder(repository).glob(f"snapshots/{start}*")), start)


def _cache_folder(repository: str) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")


def _remembered(pointer: Path, commit: str) -> str:
    """Downloads go by commit, so the Hub library would not note which revision that commit was."""
    with suppress(OSError):  # a cluster's shared cache may be read-only
        if not pointer.is_file() or pointer.read_text() != commit:
            pointer.parent.mkdir(parents=True, exist_ok=True)
            pointer.write_text(commit)
    return commit


def _download(repository: str, commit: str, key: str, weights: bool) -> Path:
    from huggingface_hub import snapshot_download

    def fetch(patterns: list[str]) -> Path:
        return Path(snapshot_download(repository, revision=commit, allow_patterns=patterns, ignore_patterns=["*/*"]))

    try:
        if not weights:
            return fetch(_SMALL_FILES)
        folder = fetch([*_SMALL_FILES, "*.safetensors"])
        return folder if any(folder.glob("*.safetensors")) else fetch(["pytorch_model*.bin"])
    except Exception as error:
        fix = f"run it again; or {_OTHER_WAYS}"
        raise StagetuneError(f"downloading {repository} failed: {error}", place=key, fix=fix) from error
