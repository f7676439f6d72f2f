"""`jaxrl-assist doctor`."""

import argparse
import platform
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Any


def configure(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    """It has no flags of its own."""


def run(args: argparse.Namespace) -> list[dict[str, Any]]:
    checks: dict[str, Callable[[], str]] = {
        "python": platform.python_version,
        "jaxrl-assist": partial(version, "jaxrl-assist"),
        "jax": _jax,
        "workers": partial(_step, "gymnasium/CartPole-v1"),
        "pybullet": partial(_step, "gymnasium/InvertedPendulumBulletEnv-v0"),
        "assistive-gym": partial(_step, "assistive-gym/FeedingBaxter-v1"),
        "opensim": partial(_step, "opensim/Prosthetics-v2"),
        "gymnax": partial(_step, "gymnax/CartPole-v1"),
        "brax": partial(_installed, "brax", "brax"),
        "ray": partial(_installed, "ray", "ray"),
        "http": partial(_installed, "http", "starlette", "uvicorn"),
    }
    rows = []
    for name, check in checks.items():
        try:
            rows.append({"check": name, "ok": True, "detail": check()})
        except Exception as error:  # reporting whatever goes wrong is this command's job
            rows.append({"check": name, "ok": False, "detail": str(error).partition("\n")[0]})
    return rows


def _jax() -> str:
    import jax

    from jaxrl_algorithms.resources import cores

    kind = jax.devices()[0].device_kind
    return f"{jax.__version__} on {jax.local_device_count()} x {kind}, {cores()} cores"


def _installed(extra: str, *packages: str) -> str:
    from jaxrl_bridges.extras import require

    for package in packages:
        require(package, extra)
    return ", ".join(f"{package} {version(package)}" for package in packages)


def _step(name: str) -> str:
    import jax
    import numpy as np

    from jaxrl_assist.environments.registry import opened

    with opened(name) as env:
        state, _ = env.reset(jax.random.key(0))
        action = np.zeros((1, *env.action_space.shape), env.action_space.dtype)
        jax.block_until_ready(jax.jit(env.step)(state, action))
    return f"stepped {name}"
