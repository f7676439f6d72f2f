"""An episode of a policy as an animation."""

import itertools
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

from jaxrl_assist.environments import make, names_a_bridge, simulator
from jaxrl_assist.files import PathLike, atomic
from jaxrl_bridges.recipe import Recipe
from jaxrl_bridges.spaces import plain_actions, plain_observations

FORMATS = {".gif": "GIF", ".webp": "WEBP", ".png": "PNG"}
MAX_FRAME_RATE = 20  # faster simulators skip frames: drawing costs far more than stepping
MAX_FRAMES = 5000


def render(
    policy: Any, env: str, out: PathLike, *, seed: int = 0, seconds: float = 20.0, **options: Any
) -> dict[str, Any]:
    """Write one episode, up to `seconds` of it, as an animated GIF, WebP or PNG.

    `env` names a native or bridged environment, and `options` are its own. No display is needed.
    """
    if (kind := FORMATS.get(Path(out).suffix.lower())) is None:
        raise ValueError(f"{out} must end in one of {', '.join(FORMATS)}")
    if not 0 < seconds <= MAX_FRAMES / MAX_FRAME_RATE:
        raise ValueError(f"seconds must be above 0 and at most {MAX_FRAMES // MAX_FRAME_RATE}")
    if env.startswith("native/"):
        from jaxrl_assist.native import draw

        rate, stride = draw.RATE, 1
        frames, total, steps = draw.play(policy, make(env, **options), seed, round(seconds * rate))
    elif names_a_bridge(env):
        source, _ = simulator(env, options.get("path"))
        try:
            with Recipe.of(source, options | {"render_mode": "rgb_array"})() as world:
                rate = world.metadata.get("render_fps", MAX_FRAME_RATE)
                stride = int(-(-rate // MAX_FRAME_RATE))
                frames, total, steps = _play(policy, world, seed, stride, round(seconds * rate))
        except gym.error.DependencyNotInstalled as error:
            raise ImportError(str(error)) from error
    else:
        raise ValueError(f"{env} draws nothing: name a native/, gymnasium/ or assistive-gym/ one")
    timing = {"duration": round(1000 * stride / rate), "loop": 0}
    with atomic(out) as file:
        frames[0].save(file, kind, save_all=True, append_images=frames[1:], **timing)
    return {"out": out, "frames": len(frames), "steps": steps, "return": total}


def _play(
    policy: Any, world: gym.Env[Any, Any], seed: int, stride: int, limit: int
) -> tuple[list[Image.Image], float, int]:
    _, to_plain = plain_observations(world.observation_space)
    _, from_plain = plain_actions(world.action_space)
    (obs, _), carry, total, frames = world.reset(seed=seed), None, 0.0, []
    for step in itertools.count():
        if step % stride == 0:
            frames.append(Image.fromarray(np.asarray(world.render(), np.uint8)))
        action, carry = policy(to_plain(obs), carry)
        obs, reward, terminated, truncated, _ = world.step(from_plain(np.asarray(action)))
        total += float(reward)
        if terminated or truncated or step + 1 >= limit:
            break
    return frames, total, step + 1
