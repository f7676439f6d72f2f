"""`jaxrl-assist serve`. Nothing here imports JAX."""

import argparse
import inspect
import logging
from pathlib import Path
from typing import Any

from jaxrl_assist.cli import flags

log = logging.getLogger(__name__)

# A flag for each field of `Limits`: its type, its default, and what it bounds.
LIMITS = {
    "body_bytes": (flags.count, 16 << 20, "in one request"),
    "simulators": (flags.count, 1024, "of one client address"),
    "workers": (flags.count, 512, "processes, of all clients"),
    "idle_seconds": (float, 120.0, "after which a silent client's workers end"),
}


def configure(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    add = parser.add_argument
    add("envs", nargs="+", metavar="ENV", help="the bridged environments that clients may use")
    add("--host", default="127.0.0.1", help="any other than loopback needs a token (%(default)s)")
    add("--port", type=int, default=8765, help="0 takes a free one (%(default)s)")
    add("--token-file", type=Path, metavar="FILE", help="holds the token (JAXRL_ASSIST_TOKEN)")
    flags.add_assignments(parser, "--env-option", "an option of every simulator, such as a path")
    add(
        "--allow-option",
        action="append",
        default=[],
        metavar="NAME",
        help="one more option that clients may set, which must not name a file; may be repeated",
    )
    for name, (kind, default, text) in LIMITS.items():
        flag = flags.flag_of(f"max_{name}")
        add(flag, dest=name, type=kind, default=default, metavar="N", help=f"{text} ({default:,})")


def run(args: argparse.Namespace) -> dict[str, Any]:
    from jaxrl_assist.environments.registry import find
    from jaxrl_bridges import Pool
    from jaxrl_bridges.extras import require
    from jaxrl_bridges.remote.catalogue import Catalogue
    from jaxrl_bridges.remote.hosting import Limits
    from jaxrl_bridges.remote.http_protocol import read_token

    for package in ("starlette", "uvicorn"):
        require(package, "http")
    from jaxrl_bridges.remote.http_server import listen, serve

    fixed, token, ids = dict(args.env_option), read_token(args.token_file), []
    for name in (*fixed, *args.allow_option):
        if name in (*inspect.getfullargspec(Pool).kwonlyargs, "num_envs", "runs"):
            raise ValueError(f"{name} is an option of each client's pool, not of a simulator")
    for family, member, name in map(find, args.envs):
        if not (family.simulator and isinstance(source := family.simulator(member, fixed)[0], str)):
            raise ValueError(f"{name} cannot be served: it is no simulator with a Gymnasium id")
        ids.append(source)
    catalogue = Catalogue(ids, fixed, args.allow_option)
    limits = Limits(**flags.given(args, *LIMITS))
    with listen(args.host, args.port, token) as listener:
        host, port = listener.getsockname()[:2]
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        log.info("serving %s at %s", ", ".join(args.envs), url)
        serve(listener, catalogue, limits, token)
    return {"url": url}
