"""Chooses where a pool's workers run."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxrl_bridges.recipe import Recipe, Source
from jaxrl_bridges.workers.interface import Transport
from jaxrl_bridges.workers.local import LocalTransport


def open_transport(
    source: Source,
    options: dict[str, Any],
    table: int,
    *,
    in_process: bool,
    ray: bool | str | None,
    ray_options: Mapping[str, Any] | None,
    server: str | Sequence[str] | None,
    timeout: float,
) -> Transport:
    """`table` is the descriptor of the pool's table. The rest are as `Pool` describes them."""
    if ray and server:
        raise ValueError("give ray or server, not both: set the other to None")
    if in_process and (ray or server):
        raise ValueError("workers=0 means this process, so it cannot go with ray or server")
    if server:
        from jaxrl_bridges.remote.http_client import http_transport

        return http_transport(server, source, options, table, timeout)
    recipe = Recipe.of(source, options)
    if ray:
        from jaxrl_bridges.remote.ray_workers import ray_transport

        return ray_transport(ray, ray_options or {}, recipe, table)
    return LocalTransport(recipe, table, in_process)
