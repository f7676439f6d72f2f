"""An episode of a policy as an animation."""

import contextlib
import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

from jaxrl_algorithms.env import check_env
from jaxrl_assist.environments.records import WrapperRecord, rebuilt
from jaxrl_assist.environments.registry import find
from jaxrl_assist.files import PathLike, atomic
from jaxrl_assist.rendering.player import MAX_FRAME_RATE, play

FORMATS = {".gif": "GIF", ".webp": "WEBP", ".png": "PNG"}
MAX_FRAMES = 5000


def render(
    policy: Any,
    env: Any,
    out: PathLike,
    *,
    seed: int = 0,
    seconds: float = 20.0,
    wrappers: Sequence[WrapperRecord] = (),
    **options: Any,
) -> dict[str, Any]:
    """Write one evaluation episode as an animation. No display is needed.

    Args:
        policy: maps `(obs, carry)` to `(action, carry)`, for one observation.
        env: a name, a class or function that builds a Gymnasium environment, or an `Env`. A
            bridge that you build needs `workers=0` and `render_mode="rgb_array"`.
        out: a file that ends in .gif, .webp or .png.
        seed: chooses the episode.
        seconds: the film is at most this long.
        wrappers: to put around the environment, as a run's `run.json` lists them.
        options: for `make`, unless `env` is built already.

    Returns:
        `out`, and the episode's `frames`, `steps` and `return`.
    """
    if (kind := FORMATS.get(Path(out).suffix.lower())) is None:
        raise ValueError(f"{out} must end in one of {', '.join(FORMATS)}")
    if not 0 < seconds <= MAX_FRAMES / MAX_FRAME_RATE:
        raise ValueError(f"seconds must be above 0 and at most {MAX_FRAMES // MAX_FRAME_RATE}")
    if callable(env) or isinstance(env, str):
        record = {"env": env, "env_options": _drawing_options(env) | options, "wrappers": wrappers}
        opened: Any = rebuilt(record)
    else:
        check_env(env)
        if options or wrappers:
            raise ValueError("options and wrappers are for an environment that is given by name")
        opened = contextlib.nullcontext(env)
    try:
        with opened as made:
            frames, frame_seconds, steps, total = play(policy, made, seed, seconds)
    except gym.error.DependencyNotInstalled as error:
        raise ImportError(str(error)) from error
    if kind == "GIF":
        _share_palette(frames)
    timing = {"duration": round(1000 * frame_seconds), "loop": 0}
    with atomic(out) as file:
        frames[0].save(file, kind, save_all=True, append_images=frames[1:], **timing)
    return {"out": out, "frames": len(frames), "steps": steps, "return": total}


def _drawing_options(env: Any) -> dict[str, Any]:
    """The options with which a simulator runs in this process and draws."""
    if isinstance(env, str) and not find(env).family.simulator:
        return {}
    mode = {"render_mode": "rgb_array"}
    if callable(env):
        try:
            inspect.signature(env).bind_partial(**mode)
        except TypeError:  # such as a lambda, which may set the mode itself
            mode = {}
    return {"workers": 0, **mode}


def _share_palette(frames: list[Image.Image]) -> None:
    """Reduce the frames, in place, to one palette in which rare colours count as much as any."""
    counted = (frame.getcolors(frame.width * frame.height) or [] for frame in frames)
    colours = np.array([sorted({colour for counts in counted for _, colour in counts})], np.uint8)
    # The 256th entry is left to mark the pixels that a frame does not change.
    palette = Image.fromarray(colours).quantize(255, Image.Quantize.MAXCOVERAGE)
    for index, frame in enumerate(frames):
        frames[index] = frame.quantize(palette=palette, dither=Image.Dither.NONE)
