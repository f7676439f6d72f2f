"""An episode of a policy as an animation."""

import contextlib
import inspect
import itertools
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

from jaxrl_assist.environments.registry import BRIDGED_FAMILIES, make, names_a_bridge, simulator
from jaxrl_assist.files import PathLike, atomic
from jaxrl_bridges.recipe import Recipe, Source
from jaxrl_bridges.spaces import plain_actions, plain_observations

FORMATS = {".gif": "GIF", ".webp": "WEBP", ".png": "PNG"}
MAX_FRAME_RATE = 20  # faster simulators skip frames: drawing costs far more than stepping
MAX_FRAMES = 5000


def render(
    policy: Any, env: Source, out: PathLike, *, seed: int = 0, seconds: float = 20.0, **options: Any
) -> dict[str, Any]:
    """Write one episode, up to `seconds` of it, as an animated GIF, WebP or PNG.

    `env` names a native or bridged environment, or is a class or function that builds a Gymnasium
    one. `options` are its own. No display is needed.
    """
    if (kind := FORMATS.get(Path(out).suffix.lower())) is None:
        raise ValueError(f"{out} must end in one of {', '.join(FORMATS)}")
    if not 0 < seconds <= MAX_FRAMES / MAX_FRAME_RATE:
        raise ValueError(f"seconds must be above 0 and at most {MAX_FRAMES // MAX_FRAME_RATE}")
    if not (callable(env) or isinstance(env, str)):
        raise ValueError(f"give a name, class or function that builds the {type(env).__name__}")
    if isinstance(env, str) and env.startswith("native/"):
        from jaxrl_assist.native import draw

        rate, stride = draw.RATE, 1
        frames, total, steps = draw.play(policy, make(env, **options), seed, round(seconds * rate))
    elif callable(env) or names_a_bridge(env):
        try:
            with _simulator(env, options) as world:
                rate = world.metadata.get("render_fps", MAX_FRAME_RATE)
                stride = int(-(-rate // MAX_FRAME_RATE))
                frames, total, steps = _play(policy, world, seed, stride, round(seconds * rate))
        except gym.error.DependencyNotInstalled as error:
            raise ImportError(str(error)) from error
    else:
        families = ", ".join(f"{family}/" for family in ("native", *BRIDGED_FAMILIES))
        raise ValueError(f"{env} draws nothing: those that do start with one of {families}")
    if kind == "GIF":
        _share_palette(frames)
    timing = {"duration": round(1000 * stride / rate), "loop": 0}
    with atomic(out) as file:
        frames[0].save(file, kind, save_all=True, append_images=frames[1:], **timing)
    return {"out": out, "frames": len(frames), "steps": steps, "return": total}


def _share_palette(frames: list[Image.Image]) -> None:
    """Reduce the frames, in place, to one palette in which rare colours count as much as any."""
    counted = (frame.getcolors(frame.width * frame.height) or [] for frame in frames)
    colours = np.array([sorted({colour for counts in counted for _, colour in counts})], np.uint8)
    # The 256th entry is left to mark the pixels that a frame does not change.
    palette = Image.fromarray(colours).quantize(255, Image.Quantize.MAXCOVERAGE)
    for index, frame in enumerate(frames):
        frames[index] = frame.quantize(palette=palette, dither=Image.Dither.NONE)


def _simulator(env: Source, options: dict[str, Any]) -> gym.Env[Any, Any]:
    mode = {"render_mode": "rgb_array"}
    if isinstance(env, str):
        env, _ = simulator(env, options.get("path"))
    else:
        try:
            inspect.signature(env).bind_partial(**mode)
        except TypeError:  # such as a lambda, which may set the mode itself
            mode = {}
    return Recipe.of(env, options | mode)()


def _play(
    policy: Any, world: gym.Env[Any, Any], seed: int, stride: int, limit: int
) -> tuple[list[Image.Image], float, int]:
    _, to_plain = plain_observations(world.observation_space)
    _, from_plain = plain_actions(world.action_space)
    (obs, _), carry, total, frames = world.reset(seed=seed), None, 0.0, []
    for step in itertools.count():
        if step % stride == 0:
            frames.append(_frame(world))
        action, carry = policy(to_plain(obs), carry)
        obs, reward, terminated, truncated, _ = world.step(from_plain(np.asarray(action)))
        total += float(reward)
        if terminated or truncated or step + 1 >= limit:
            break
    return frames, total, step + 1


def _frame(world: gym.Env[Any, Any]) -> Image.Image:
    pixels: Any = None
    with contextlib.suppress(NotImplementedError):
        pixels = world.render()
    if pixels is None:
        name = type(world.unwrapped).__name__
        raise ValueError(f'{name} draws nothing: it needs render_mode="rgb_array" and a render()')
    return Image.fromarray(np.asarray(pixels, np.uint8)).convert("RGB")
