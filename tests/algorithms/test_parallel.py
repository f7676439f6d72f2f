"""Several devices exist only in a process that asks for them at its start: this file, run."""

import subprocess
import sys
from pathlib import Path

import chex
import jax
import numpy as np
import pytest

import jaxrl_assist as ja
from jaxrl_algorithms.on_policy.ppo import PPOConfig, ppo
from jaxrl_algorithms.task import Batched
from jaxrl_algorithms.tuning import keys, parallel
from jaxrl_algorithms.wrappers.sharded import Sharded
from tests.probes import Match

ENV = Batched(Match(discrete=False), 6, time_limit=10)


def test_runs_and_environments_shard_over_host_devices():
    command = [sys.executable, "-m", "tests.algorithms.test_parallel"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.stdout == f"the same on 2 devices: {draws()}\n", done.stderr


def draws():
    """What a seed gives, in each of two runs, of all that depends on the generator."""

    def draw(seed):
        key = keys.fast_key(jax.random.key(seed))
        return keys.random_below(key, 10**9, 2), ENV.reset(key)[1]["cue"]

    return jax.tree.map(
        np.ndarray.tolist,
        jax.device_get(parallel.jit(parallel.map_runs(draw), once=True)(np.arange(2))),
    )


def test_devices_must_divide_the_environments():
    with pytest.raises(ValueError, match=r"devices \(4\) must divide num_envs \(6\)"):
        Sharded(ENV, jax.devices()[:1] * 4)


def test_a_bridge_is_not_sharded():
    with (
        ja.make("gymnasium/CartPole-v1", workers=0) as env,
        pytest.raises(ValueError, match="bridge"),
    ):
        Sharded(env)


def test_blocks_come_back_in_order_and_errors_come_through():
    assert parallel.run_blocks(lambda x: -x, range(9)) == [-x for x in range(9)]
    with pytest.raises(ZeroDivisionError):
        parallel.run_blocks(lambda x: 1 / x, [2, 1, 0])


def test_an_option_that_the_compiler_lacks_is_left_out(monkeypatch):
    monkeypatch.setitem(parallel.QUICK_TO_RUN, "xla_cpu_no_such_option", True)
    assert parallel.jit(lambda x: x + 1)(1) == 2


def on_two_devices():
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    agent = ppo(Sharded(ENV), PPOConfig(rollout_steps=4, epochs=1, minibatches=2, hidden=()))

    def train(seed):
        return agent.iterate(agent.init(jax.random.key(seed)), 3)[0]

    # Spread over the devices, each run simulates its own environments whole.
    runs = parallel.jit(parallel.map_runs(train), once=True)(np.arange(4))
    assert [x.data.shape for x in runs.collector.env_state.time.addressable_shards] == [(2, 6)] * 2
    alone = parallel.jit(train, once=True)(3)
    assert [x.data.shape for x in alone.collector.env_state.time.addressable_shards] == [(3,)] * 2
    last = jax.tree.map(lambda x: np.asarray(x)[3], (runs.actor, runs.critic, runs.collector.obs))
    chex.assert_trees_all_close((alone.actor, alone.critic, alone.collector.obs), last, atol=1e-5)
    print(f"the same on {jax.device_count()} devices: {draws()}")


if __name__ == "__main__":
    on_two_devices()
