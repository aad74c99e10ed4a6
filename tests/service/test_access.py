"""Telling accounts apart, and the service's folder. test_service.py tries a whole `up`."""

import os
import socket
import stat
import struct
import tempfile
from pathlib import Path

import pytest

from stagetune import InputError
from stagetune.deployments import peers
from stagetune.deployments.access import generated_password, secure_service_folder
from stagetune.deployments.address import service_folder
from stagetune.deployments.up import _bind
from stagetune.tasks.runtime.launch import torchrun
from stagetune.training.config.schema import Runtime
from tests.support.accounts import NOBODY, as_nobody, needs_root

pytestmark = pytest.mark.skipif(not Path("/proc/net/tcp").exists(), reason="only Linux lists sockets' accounts")


def family(host):
    return socket.AF_INET6 if ":" in host else socket.AF_INET


@pytest.fixture(params=[("127.0.0.1", "127.0.0.1"), ("::1", "::1"), ("127.0.0.1", "::ffff:127.0.0.1")], ids=str)
def listening(request):
    """A listener, and the address at which a client reaches it."""
    host, reached_as = request.param
    try:
        socket.socket(family(reached_as)).close()
        listener = socket.create_server((host, 0), family=family(host))
    except OSError:
        pytest.skip("this machine has no IPv6")
    with listener:
        yield listener, (reached_as, listener.getsockname()[1])


@pytest.mark.parametrize("ending", ["close", "reset"])
def test_our_own_connection_is_ours_until_it_is_closed(listening, ending):
    listener, address = listening
    with socket.create_connection(address) as client, listener.accept()[0] as connection:
        client.shutdown(socket.SHUT_WR)  # it can still read an answer
        assert peers.is_from_this_account(connection)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", ending == "reset", 0))
        client.close()
        assert not peers.is_from_this_account(connection)


@needs_root
@pytest.mark.parametrize("stays", [True, False])
def test_another_accounts_connection_is_not_ours_open_or_closed(listening, stays):
    """Linux lists a closed socket as root's, and we are root."""
    listener, address = listening
    script = """
client = socket.create_connection((sys.argv[1], int(sys.argv[2])))
if sys.argv[3] == "True" and not os.fork():
    os.close(1), client.recv(1)
"""
    as_nobody(script, *address, stays)
    with socket.create_connection(address), listener.accept()[0] as theirs, listener.accept()[0] as ours:
        assert [peers.is_from_this_account(it) for it in (theirs, ours)] == [False, True]


def test_without_the_tables_no_one_is_taken_for_us(monkeypatch, tmp_path):
    assert peers.can_tell_accounts("127.0.0.1")
    (tmp_path / "empty").touch()
    for table in ("missing", "empty", ""):
        monkeypatch.setattr(peers, "_TABLES", [tmp_path / table])
        assert not peers.can_tell_accounts("127.0.0.1")


def test_the_port_cannot_be_taken_while_the_server_starts():
    with _bind("127.0.0.1", 0, None) as listener, pytest.raises(OSError, match="in use"):
        socket.create_server(listener.getsockname()).close()


@pytest.fixture
def home(monkeypatch):
    """Not below pytest's own folders, which keep every other account out."""
    with tempfile.TemporaryDirectory() as above:
        (home := Path(above, "home")).mkdir(0o755)
        home.parent.chmod(0o755)
        monkeypatch.setenv("STAGETUNE_HOME", str(home))
        yield home


def test_the_service_folder_is_closed_and_keeps_one_password(home):
    service_folder().mkdir(0o755)
    secure_service_folder()
    first = generated_password()
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (service_folder(), service_folder() / "password")]
    assert (modes, generated_password()) == ([0o700, 0o600], first)
    (service_folder() / "password").unlink()
    assert generated_password() != first


@pytest.mark.parametrize(("place", "mode"), [("..", 0o777), (".", 0o1777), ("service", 0o777)])
def test_a_service_folder_that_others_could_change_is_refused(home, place, mode):
    secure_service_folder()
    (home / place).chmod(mode)
    with pytest.raises(InputError, match="other accounts may write to this folder"):
        secure_service_folder()


@needs_root
@pytest.mark.parametrize("place", ["..", ".", "service"])
def test_a_service_folder_that_another_account_made_is_refused(home, place):
    service_folder().mkdir()
    os.chown(home / place, NOBODY, NOBODY)
    with pytest.raises(InputError, match="another account"):
        secure_service_folder()


def test_compiled_code_is_not_loaded_from_a_folder_that_anyone_could_make_first(home, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", "/tmp/torchinductor_me")  # as importing torch leaves it
    environment = torchrun.environment(Runtime(store=str(home), compile=True))
    assert Path(environment["TORCHINDUCTOR_CACHE_DIR"]).is_relative_to(home)
    assert environment["TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS"] == "0"
