"""Where a job's processes meet. Nothing listens on every interface: one node uses loopback, and several nodes each use
their address on the network that joins them."""

import os
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from stagetune.training.base.filesystems import replacing

_LOOPBACK = "127.0.0.1"
_INTERFACE_VARIABLES = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")
_WAIT_SECONDS = 300


@contextmanager
def on_this_node() -> Iterator[list[str]]:
    """torchrun's options for a job that lasts as long as the block."""
    os.environ.update(dict.fromkeys(_INTERFACE_VARIABLES, _interface(_LOOPBACK)))  # whatever the cluster's are
    with _store(_LOOPBACK) as port:
        yield _options(0, _LOOPBACK, port, _LOOPBACK)


@contextmanager
def across_nodes(folder: Path, node: int) -> Iterator[list[str]]:
    """The same for one of several nodes, which agree through the job's folder.

    The second node looks up the first one's name, since to a host itself that often means 127.0.1.1.
    """
    if node == 0:
        _post(folder / "host", socket.gethostname())
    if node == 1:
        _post(folder / "address", _resolve(_await(folder / "host")))
    first = _await(folder / "address")
    own = _address_facing(first)
    for name in _INTERFACE_VARIABLES:
        os.environ.setdefault(name, _interface(own))
    if node:
        yield _options(node, first, int(_await(folder / "port")), own)
        return
    with _store(first) as port:
        _post(folder / "port", str(port))
        yield _options(node, first, port, own)


def _options(node: int, first: str, port: int, own: str) -> list[str]:
    # Explicit addresses, since torchrun would otherwise look up this machine's name, which can hang.
    return [f"--node-rank={node}", f"--master-addr={first}", f"--master-port={port}", f"--local-addr={own}"]


@contextmanager
def _store(address: str) -> Iterator[int]:
    """torchrun's own store listens on every interface. Given the port of one in its process, it shares that one."""
    from torch.distributed import TCPStore  # type: ignore[attr-defined]

    listener = socket.create_server((address, 0), family=_family(address))
    port = listener.getsockname()[1]
    store = TCPStore(
        address, port, is_master=True, wait_for_workers=False, multi_tenant=True, master_listen_fd=listener.detach()
    )
    yield store.port


def _resolve(host: str) -> str:
    try:
        *_, place = min(socket.getaddrinfo(host, None), key=lambda answer: answer[0])  # IPv4 before IPv6
    except socket.gaierror as error:
        sys.exit(f"the second node cannot find the first by its host name, {host}: {error.strerror}")
    return str(place[0])


def _family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def _address_facing(peer: str) -> str:
    with socket.socket(_family(peer), socket.SOCK_DGRAM) as route:
        route.connect((peer, 1))  # this only asks the routing table; nothing is sent
        return str(route.getsockname()[0])


def _interface(address: str) -> str:
    return next(name for name, held in psutil.net_if_addrs().items() if any(it.address == address for it in held))


def _post(file: Path, text: str) -> None:
    with replacing(file) as partial:
        partial.write_text(text, encoding="utf-8")


def _await(file: Path) -> str:
    deadline = time.monotonic() + _WAIT_SECONDS
    while file not in file.parent.iterdir():  # listing the folder makes NFS look again
        if time.monotonic() > deadline:
            sys.exit("the other nodes did not start")
        time.sleep(0.2)
    return file.read_text(encoding="utf-8")
