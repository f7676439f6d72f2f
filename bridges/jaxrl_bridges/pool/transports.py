"""Chooses where a pool's workers run."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from jaxrl_algorithms.resources import cores
from jaxrl_bridges.recipe import Recipe, Source
from jaxrl_bridges.workers.interface import Transport
from jaxrl_bridges.workers.local import InlineWorker, ProcessWorker


def parse_names(option: str, value: Any) -> list[str]:
    """The distinct names in an option that is a list of them, or one string with commas."""
    names = [name.strip() for name in value.split(",")] if isinstance(value, str) else value
    if isinstance(names, Collection) and all(isinstance(x, str) and x for x in names):
        return list(dict.fromkeys(names))
    # The value is not quoted, as a URL may hold a password.
    raise ValueError(f"{option} must be a string, or a list of strings, and none may be empty")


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
    """The transport that `Pool`'s options ask for. `table` is the descriptor of its table."""
    if not isinstance(ray, bool | str | None) or ray == "":
        raise ValueError(f'ray must be True, "auto" or HOST:PORT, got {ray!r}')
    if ray_options is not None and not isinstance(ray_options, Mapping):
        raise ValueError(f"ray_options must be a dictionary, got {ray_options!r}")
    if ray_options and ray is False:
        raise ValueError("ray_options are for workers on Ray: give ray too")
    if ray and server:
        raise ValueError("give ray or server, not both: set the other to None")
    if in_process and (ray or server):
        raise ValueError("workers=0 means this process, so it cannot go with ray or server")
    if server not in (None, False):
        from jaxrl_bridges.remote.http_client import http_transport

        return http_transport(parse_names("server", server), source, options, table, timeout)
    recipe = Recipe.of(source, options)
    if ray:
        from jaxrl_bridges.remote.ray_workers import ray_transport

        return ray_transport(ray, ray_options or {}, recipe, table)
    kind = InlineWorker if in_process else ProcessWorker
    return Transport(lambda _: kind(recipe, table), cores(), options, shares_table=True)
