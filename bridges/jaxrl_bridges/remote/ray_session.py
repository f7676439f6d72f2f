"""Connecting to Ray: a private one on this machine, or a cluster."""

import contextlib
import logging
import os
import signal
import socket
import threading
import warnings
from collections.abc import Iterator
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from jaxrl_algorithms.resources import cores
from jaxrl_bridges.extras import require
from jaxrl_bridges.workers.local import worker_environment

OBJECT_STORE_BYTES = 1 << 28  # messages are small, and Ray would take 30% of the memory
CONNECT_SECONDS = 5.0
LOOPBACK_ONLY = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"  # at 0, Ray keeps to loopback on any system

_address: str | None = None  # the address that this module connected to


def connect(address: bool | str) -> Any:
    """Connect to Ray, until this process ends or calls `ray.shutdown()`.

    Args:
        address: True for the Ray that this process already uses, or else a new one on this
            machine; a cluster head's HOST:PORT; or "auto" on one of a cluster's nodes.

    Returns:
        The `ray` module.
    """
    global _address
    if address is not True and not isinstance(address, str):
        raise _bad_address(address)
    ray = require("ray", "ray")
    if ray.is_initialized():
        current = ray.get_runtime_context().gcs_address
        if address not in (True, "auto", _address, current):
            raise ValueError(f"this process already uses the Ray at {current}, not {address}")
        return ray
    wanted = "local" if address is True else address
    if wanted not in ("local", "auto"):
        _check_reachable(wanted)
    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    with _keeping_sigterm(), mock.patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0"):
        if wanted == "local":
            _start_here(ray, quiet)
        else:
            ray.init(wanted, **quiet)
    _address = wanted
    return ray


def cluster_cores(ray: Any) -> int:
    """The CPUs of all nodes, at least 1. `ray` is the module that `connect` returned."""
    return max(int(ray.cluster_resources().get("CPU", 0)), 1)


def _start_here(ray: Any, options: dict[str, Any]) -> None:
    """Start a private Ray that keeps to loopback.

    With the dashboard and usage reporting off, Ray still starts the dashboard's process, which
    queries the clouds' metadata addresses. Ray has no switch for that, so its start is skipped.
    """
    with (
        mock.patch.dict(os.environ, worker_environment() | {LOOPBACK_ONLY: "0"}),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        ray.init(
            "local",
            num_cpus=cores(),
            include_dashboard=False,
            object_store_memory=OBJECT_STORE_BYTES,
            **options,
        )


def _check_reachable(address: str) -> None:
    """Raise unless something answers at `address`. Ray would try a wrong one for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        if not (parts.hostname and parts.port) or parts.path:
            raise ValueError
    except ValueError:
        raise _bad_address(address) from None
    try:
        socket.create_connection((parts.hostname, parts.port), CONNECT_SECONDS).close()
    except OSError as error:
        raise ConnectionError(f"no Ray cluster answers at {address}: {error}") from None


def _bad_address(address: object) -> ValueError:
    return ValueError(f'ray must be True, "auto" or HOST:PORT, got {address!r}')


@contextlib.contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Restore the SIGTERM handler that Ray replaces, as a run saves itself with it."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*fork.*")  # of JAX's threads, which no child uses
            yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
