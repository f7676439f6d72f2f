"""Compiled steps and start states that the tests share."""

import functools
from pathlib import Path

import jax
import numpy as np

from jaxrl_algorithms.tuning import parallel
from jaxrl_assist import native
from tests.native import recorded

CASES = [("Feeding", "Baxter"), ("BedBathing", "Sawyer"), ("ScratchItch", "Jaco")]
BATCH = 64


@functools.cache
def simulator(task, robot):
    env = native.make(task + robot, BATCH, starts=128)
    return env, parallel.jit(env.play, once=True)


@functools.cache
def recording(task, robot):
    with np.load(Path(__file__).parents[1] / f"assistive_gym/recordings/{task}{robot}.npz") as data:
        return dict(data)


@functools.cache
def recorded_start(task, robot):
    return recorded.begin(simulator(task, robot)[0], task, recording(task, robot))


@functools.cache
def drawn_start(task, robot):
    return parallel.jit(simulator(task, robot)[0].reset, once=True)(jax.random.key(0))
