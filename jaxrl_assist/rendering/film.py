"""An episode of a policy as an animation."""

import contextlib
import inspect
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

from jaxrl_algorithms.env import Env, check_env
from jaxrl_assist.environments.records import rebuilt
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
        options: for `make`, unless `env` is built already.

    Returns:
        `out`, and the episode's `frames`, `steps` and `return`.
    """
    if callable(env) or isinstance(env, str):
        record = {"env": env, "env_options": options, "wrappers": []}
        return film(policy, open_for_drawing(record), out, seed, seconds)
    check_env(env)
    if options:
        raise ValueError("options are for an environment that is given by name")
    return film(policy, contextlib.nullcontext(env), out, seed, seconds)


def film(
    policy: Any, opened: AbstractContextManager[Env], out: PathLike, seed: int, seconds: float
) -> dict[str, Any]:
    """`render`, in the environment that entering `opened` gives."""
    if (kind := FORMATS.get(Path(out).suffix.lower())) is None:
        raise ValueError(f"{out} must end in one of {', '.join(FORMATS)}")
    if not 0 < seconds <= MAX_FRAMES / MAX_FRAME_RATE:
        raise ValueError(f"seconds must be above 0 and at most {MAX_FRAMES // MAX_FRAME_RATE}")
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


def open_for_drawing(record: dict[str, Any]) -> AbstractContextManager[Env]:
    """Open the environment of `record`. A simulator runs in this process, where it can draw."""
    env, drawing = record["env"], {"workers": 0, "render_mode": "rgb_array"}
    if callable(env):
        try:
            inspect.signature(env).bind_partial(render_mode="rgb_array")
        except TypeError:  # such as a lambda, which may set the mode itself
            del drawing["render_mode"]
    elif not find(env).family.bridged:
        drawing = {}
    return rebuilt(record | {"env_options": drawing | record["env_options"]})


def _share_palette(frames: list[Image.Image]) -> None:
    """Reduce the frames, in place, to one palette in which rare colours count as much as any."""
    counted = (frame.getcolors(frame.width * frame.height) or [] for frame in frames)
    colours = np.array([sorted({colour for counts in counted for _, colour in counts})], np.uint8)
    # The 256th entry is left to mark the pixels that a frame does not change.
    palette = Image.fromarray(colours).quantize(255, Image.Quantize.MAXCOVERAGE)
    for index, frame in enumerate(frames):
        frames[index] = frame.quantize(palette=palette, dither=Image.Dither.NONE)
