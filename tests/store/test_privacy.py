"""A run's copies of the data are closed to other accounts and left out of git, unless shared on purpose."""

import os
import shutil
import stat
import subprocess

import pytest

from stagetune import InputError
from stagetune.training.store.store import Store, user_folder
from tests.support.accounts import NOBODY, needs_root
from tests.support.runs import plan_of, run_inline

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")


@pytest.fixture(autouse=True)
def _usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def folder_with(path, permissions):
    path.mkdir()
    path.chmod(permissions)
    return path


def exposed(project):
    """The files that every account may read, once it is in the project's folder."""
    files = [file.relative_to(project) for file in project.rglob("*") if file.is_file()]
    files = [file for file in files if file.parts[0] != ".git" and file.name != ".gitignore"]
    return {str(file) for file in files if all(mode(project / up) & stat.S_IXOTH for up in file.parents[:-1])}


def added_by_git(project):
    subprocess.run(["git", "init", "-q"], cwd=project, check=True)
    untracked = ["git", "ls-files", "--others", "--exclude-standard"]
    return set(subprocess.check_output(untracked, cwd=project, text=True).splitlines())


@pytest.mark.parametrize(
    ("overrides", "private"),
    [([], ".stagetune"), (["runtime.store=deep/store"], "deep/store"), (["runtime.cache=scratch"], "scratch")],
)
def test_a_run_shows_nothing_to_other_accounts_or_to_git(toy, monkeypatch, overrides, private):
    monkeypatch.chdir(project := toy.parent)
    own = exposed(project)
    run_inline(toy, *overrides)
    assert mode(project / private) == 0o700
    assert exposed(project) == added_by_git(project) == own


def test_a_store_among_the_users_files_hides_only_its_own_even_once_its_cache_was_deleted(toy):
    project, own = toy.parent, exposed(toy.parent)
    project.chmod(0o755)
    for steps in (2, 3):
        shutil.rmtree(project / "cache", ignore_errors=True)
        run_inline(toy, f"runtime.store={project}", f"predictor.steps={steps}")
        assert exposed(project) == added_by_git(project) == own | {"stagetune-store.json"}
    assert mode(project) == 0o755


def test_reading_a_remote_store_fills_only_a_private_cache(toy, tmp_path, monkeypatch):
    runtime = plan_of(toy, f"runtime.store=memory://{tmp_path.name}", committed=True).config.runtime
    monkeypatch.setenv("STAGETUNE_HOME", str(tmp_path / "another machine"))
    Store(runtime).storage.pull("stagetune-store.json")
    assert list(user_folder().rglob("stagetune-store.json"))
    assert exposed(user_folder()) == added_by_git(user_folder()) == set()


@pytest.mark.parametrize(("made", "inside"), [(0o2770, 0o2770), (0o750, 0o750), (0o755, 0o700), (0o1777, 0o700)])
def test_a_folder_that_was_opened_to_a_group_is_shared_with_that_group_alone(toy, made, inside):
    os.umask(0o002)
    store = folder_with(toy.parent / ".stagetune", made)
    plan_of(toy, committed=True)
    assert mode(store) == made
    assert {mode(folder) for folder in store.iterdir() if folder.is_dir()} == {inside}
    assert not any(name.startswith(".stagetune") for name in added_by_git(toy.parent))


def test_an_existing_store_keeps_its_permissions(toy):
    run_inline(toy, "predictor.steps=2")
    store = toy.parent / ".stagetune"
    for folder in (folders := [store, *filter(os.path.isdir, store.iterdir())]):
        folder.chmod(0o755)
        (folder / ".gitignore").unlink(missing_ok=True)
    run_inline(toy, "predictor.steps=3")
    assert set(map(mode, folders)) == {0o755}
    assert not list(store.rglob(".gitignore"))


@needs_root
@pytest.mark.parametrize("key", ["store", "cache"])
def test_a_folder_that_another_account_made_first_in_a_public_place_is_refused_unless_shared(toy, key):
    public = folder_with(toy.parent / "tmp", 0o1777)
    setting = f"runtime.store={public}/store" if key == "store" else f"runtime.cache={public}"
    planted = folder_with(public / "store" if key == "store" else plan_of(toy, setting).store.cache, 0o777)
    os.chown(planted, NOBODY, NOBODY)
    with pytest.raises(InputError, match="another account made this folder"):
        plan_of(toy, setting, committed=True)
    assert not list(planted.iterdir())
    os.chown(planted, NOBODY, os.getegid())
    planted.chmod(0o2770)
    assert plan_of(toy, setting, committed=True).store.exists
