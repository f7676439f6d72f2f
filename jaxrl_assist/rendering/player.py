"""The one episode player: it steps any `Env` and collects the pictures that it draws."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from PIL import Image

from jaxrl_algorithms.env import Env, declared, evaluation_key, evaluation_mode, layers
from jaxrl_algorithms.tuning import parallel
from jaxrl_assist.environments.registry import own_errors
from jaxrl_assist.storage.matching import matched

MAX_FRAME_RATE = 20  # faster simulators skip frames: drawing costs far more than stepping


class Episode(NamedTuple):
    """The pictures of one episode, how long each is shown, and the episode's length and return."""

    frames: list[Image.Image]
    frame_seconds: float
    steps: int
    total_reward: float


def play(policy: Any, env: Env, seed: int, seconds: float) -> Episode:
    """Play the first environment of `env` for one evaluation episode, or for `seconds` of it.

    The policy is called outside `jit`, on one observation with no batch axis.
    """
    drawer = next((x for x in layers(env) if hasattr(type(x), "render")), None)
    if drawer is None or not hasattr(drawer, "render"):
        raise ValueError("this environment draws nothing: it needs a method `render(state)`")
    rate = declared(env, "frame_rate") or MAX_FRAME_RATE
    stride, act = math.ceil(rate / MAX_FRAME_RATE), matched(policy, env)

    @partial(parallel.jit, once=True)
    def step(state: Any, action: Any) -> Any:
        return env.step(state, jax.lax.broadcast(action, (env.num_envs,)))

    with evaluation_mode(), own_errors(env):
        key = evaluation_key(np.uint32(seed % 2**32))
        state, obs = parallel.jit(lambda key: env.reset(key, 0), once=True)(key)
        own = state if drawer is env else jax.eval_shape(lambda key: drawer.reset(key, 0)[0], key)
        carry, total, frames = act.initial_carry, 0.0, []
        for time in range(max(round(seconds * rate), 1)):
            if time % stride == 0:
                pixels = drawer.render(_part_like(own, state))
                frames.append(Image.fromarray(np.asarray(pixels, np.uint8)).convert("RGB"))
            action, carry = act(jax.tree.map(lambda x: np.asarray(x)[0], obs), carry, batch_axes=0)
            state, result = step(state, np.asarray(action, env.action_space.dtype))
            result = jax.device_get(result)
            obs, total = result.obs, total + float(result.reward[0])
            if result.restarted[0]:
                break
    return Episode(frames, stride / rate, time + 1, total)


def _part_like(own: Any, state: Any) -> Any:
    """Find, in the `state` of some wrappers, the wrapped environment's: it is shaped like `own`."""

    def fits(part: Any) -> bool:
        shapes = [[x.shape for x in jax.tree.leaves(tree)] for tree in (part, own)]
        structure: object = jax.tree.structure(part)
        return structure == jax.tree.structure(own) and shapes[0] == shapes[1]

    return next(filter(fits, jax.tree.leaves(state, is_leaf=fits)))
