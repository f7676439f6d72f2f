"""The replay ring against a plain Python account of the same steps."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxrl_assist as ja
from jaxrl_algorithms.off_policy import replay

ENVS, CAPACITY, GAMMA = 3, 10, 0.5
ENV = SimpleNamespace(
    num_envs=ENVS,
    observation_space={"id": ja.Discrete(1000), "grid": ja.Box(-1, 1, (2, 2))},
    action_space=ja.Discrete(1000),
)
SHAPES = replay.layout(ENV)
add = jax.jit(replay.add)
sample = jax.jit(lambda ring: replay.sample(ring, SHAPES, jax.random.key(0), 4000))


def observation(ids):
    return {"id": ids, "grid": np.float32(ids[:, None, None] + np.eye(2))}


def store(ring, env_ids, numbers, events):
    """Step `number` goes from observation `number` to `number + 500`, and earns `number`."""
    numbers, events = np.int32(numbers), np.array(events)
    flags = (events == "terminated", events == "truncated", events != "lost")
    step = ja.Step(None, observation(numbers + 500), np.float32(numbers), *flags, {})
    return add(ring, np.int32(env_ids), observation(numbers), numbers, step, GAMMA)


def contents(ring):
    batch = jax.tree.map(np.asarray, sample(ring))
    np.testing.assert_array_equal(batch.action, batch.obs["id"])
    for obs in (batch.obs, batch.next_obs):
        np.testing.assert_array_equal(obs["grid"], observation(obs["id"])["grid"])
    return set(zip(batch.action, batch.reward, batch.discount, batch.next_obs["id"], strict=True))


def expected(episode, start, n_steps):
    window = episode[start : start + n_steps]
    reward = sum(GAMMA**k * number for k, (number, _) in enumerate(window))
    last, event = window[-1]
    return window[0][0], reward, (event != "terminated") * GAMMA ** len(window), last + 500


EVENTS = st.sampled_from(["on"] * 5 + ["terminated", "truncated", "lost"])
# Two of the environments report at a time. An id of ENVS is padding.
REPORT = st.tuples(st.permutations(range(ENVS + 1)), EVENTS, EVENTS)


@pytest.mark.parametrize("n_steps", [1, 3])
@settings(max_examples=40, deadline=None)
@given(reports=st.lists(REPORT | REPORT | st.just("restart"), min_size=8, max_size=25))
def test_it_holds_the_latest_windows_within_episodes(n_steps, reports):
    ring, episodes, rows = replay.empty(SHAPES, ENVS, CAPACITY, n_steps), {}, []
    for time, report in enumerate(reports):
        if report == "restart":
            ring, episodes = replay.cut(ring), {}
            continue
        env_ids, numbers = report[0][:2], [2 * time + 1, 2 * time + 2]
        events = [x if i < ENVS else "lost" for i, x in zip(env_ids, report[1:], strict=True)]
        ring = store(ring, env_ids, numbers, events)
        for env_id, number, event in zip(env_ids, numbers, events, strict=True):
            episode = episodes.setdefault(env_id, [])
            if event != "lost":
                rows.append((episode, len(episode)))
                episode.append((number, event))
            if event != "on":
                del episodes[env_id]
    assert ring.size == min(len(rows), CAPACITY)
    if rows:
        assert contents(ring) == {expected(*row, n_steps) for row in rows[-CAPACITY:]}


def test_a_slow_environment_leaves_alone_the_rows_that_replaced_its_own():
    ring = store(replay.empty(SHAPES, ENVS, CAPACITY, 3), [0, 1], [1, 2], ["on", "terminated"])
    for number in range(3, 13, 2):
        ring = store(ring, [1, 2], [number, number + 1], ["terminated"] * 2)
    ring = store(ring, [0, 1], [13, 14], ["terminated"] * 2)
    assert contents(ring) == {(n, n, 0, n + 500) for n in range(5, 15)}


def test_rows_are_drawn_evenly():
    ring = replay.empty(SHAPES, ENVS, CAPACITY, 1)
    for number in (0, 2, 4):
        ring = store(ring, [0, 1], [number, number + 1], ["on"] * 2)
    np.testing.assert_allclose(np.bincount(sample(ring).action) / 4000, [1 / 6] * 6, atol=0.025)


def test_a_ring_that_cannot_work_is_refused():
    images = SimpleNamespace(**vars(ENV) | {"observation_space": ja.Box(0, 1, (256, 256, 3))})
    with pytest.raises(ValueError, match=r"buffer_size 100,000,000 needs 157287\.6 GB"):
        ja.dqn(images, ja.DQNConfig(buffer_size=10**8))
    with pytest.raises(ValueError, match="at least num_envs x n_steps"):
        ja.dqn(ENV, ja.DQNConfig(buffer_size=8, n_steps=3))
