"""Whose process is at the other end of a connection from this machine? Linux lists each socket with its account."""

import ipaddress
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))


def is_from_this_account(connection: socket.socket) -> bool:
    """False whenever that cannot be shown: for another machine, a peer that has closed, or a system with no tables."""
    try:
        far, near = _spellings(*connection.getpeername()[:2]), _spellings(*connection.getsockname()[:2])
        account = next((uid for local, remote, uid in _open_sockets() if local in far and remote in near), None)
        connection.getpeername()  # still connected, so no later connection has taken over these two addresses
    except OSError:
        return False
    return account == os.geteuid()


def can_tell_accounts(host: str) -> bool:
    """Tried on a connection to ourselves at this loopback address."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, 0), family=family) as listener, socket.socket(family) as client:
        client.connect(listener.getsockname())
        with listener.accept()[0] as connection:
            return is_from_this_account(connection)


def _open_sockets() -> Iterator[tuple[str, str, int]]:
    for table in _TABLES:
        with suppress(FileNotFoundError):
            for row in map(str.split, table.read_text().splitlines()[1:]):
                if row[9] != "0":  # a socket that its process has closed has no inode, and may be listed as root's
                    yield row[1], row[2], int(row[7])


def _spellings(host: str, port: int) -> set[str]:
    """As the tables write it. An IPv6 socket can be at either end of an IPv4 connection."""
    address = ipaddress.IPv6Address(host if ":" in host else f"::ffff:{host}")
    words = "".join(f"{word:08X}" for word in struct.unpack("=4I", address.packed))
    return {f"{text}:{port:04X}" for text in (words, words[-8:] if address.ipv4_mapped else words)}
