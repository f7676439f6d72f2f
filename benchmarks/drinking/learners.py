"""`sweep` on the drinking MDP against a plain vmapped JAX learner and a NumPy loop.

All three run the paper's settings for a fixed number of episodes, from the same tables.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks.timing import timed
from jaxrl_algorithms.tabular import FiniteMDP, TabularConfig
from jaxrl_assist.drinking import DrinkingModel, intent_policy
from jaxrl_assist.drinking.presets import tabular_preset
from jaxrl_assist.sweeps.search import sweep

EPISODES = 100
NUMPY_SEEDS = 16  # the loop's rate is the same for any number


def contest(name: str, seeds: int) -> list[dict[str, Any]]:
    model, on_policy = DrinkingModel(), name == "sarsa"
    mdp, config = model.mdp(), tabular_preset(model, "paper")
    config = config.replace(episodes=EPISODES, threshold=0.0)
    steps = seeds * EPISODES * config.episode_length

    def ours() -> Any:
        return sweep(name, mdp, {}, seeds=seeds, config=config, progress=False).table

    our_cold, _ = timed(ours)
    our_seconds, table = timed(ours, 3)

    def row(peer: str, seconds: float, compiling: float, policies: Any) -> dict[str, Any]:
        optimal = np.all(np.asarray(policies) == intent_policy(), axis=-1).mean()
        return {
            "case": f"{name}, {seeds:,} seeds",
            "peer": peer,
            "ratio": seconds / our_seconds,
            "cold_ratio": (seconds + compiling) / our_cold,
            "ours": table["steps"].sum(dtype=float) / our_seconds,
            "theirs": steps / seconds,
            "unit": "steps/s",
            "note": f"optimal seeds: ours {table['optimal'].mean():.1%}, theirs {optimal:.1%}",
        }

    keys = jax.random.split(jax.random.key(0), seeds)
    plain = jax.jit(jax.vmap(lambda key: plain_jax(mdp, key, config, on_policy)))
    compiling, compiled = timed(lambda: plain.lower(keys).compile())
    plain_seconds, plain_policies = timed(lambda: np.asarray(compiled(keys)))
    few = min(seeds, NUMPY_SEEDS)
    seconds, policies = timed(lambda: [numpy_loop(mdp, s, config, on_policy) for s in range(few)])
    return [
        row("plain vmapped JAX", plain_seconds, compiling, plain_policies),
        row(f"NumPy loop (timed on {few} seeds)", seconds * seeds / few, 0.0, policies),
    ]


def plain_jax(mdp: FiniteMDP, key: Array, config: TabularConfig, on_policy: bool) -> Array:
    """One seed as it is usually written: nested scans, with the key split at each step."""
    mdp = jax.tree.map(jnp.asarray, mdp)
    sums = mdp.probabilities.cumsum(-1)[..., :-1]

    def behave(key: Array, values: Array, epsilon: Array) -> Array:
        coin, pick = jax.random.uniform(key, (2,))
        return jnp.where(coin < epsilon, (pick * len(values)).astype(int), values.argmax())

    def episode(carry: tuple[Array, Array], number: Array) -> tuple[Any, None]:
        epsilon = jnp.exp(-config.epsilon_decay * number)

        def step(carry: tuple[Array, ...], _: None) -> tuple[Any, None]:
            q, key, state, action = carry
            key, move_key, action_key = jax.random.split(key, 3)
            outcome = (sums[state, action] <= jax.random.uniform(move_key)).sum()
            successor = mdp.successors[state, action, outcome]
            following = behave(action_key, q[successor], epsilon)
            ahead = q[successor, following] if on_policy else q[successor].max()
            error = mdp.rewards[state, action, 0] + mdp.discount * ahead - q[state, action]
            q = q.at[state, action].add(config.learning_rate * error)
            return (q, key, successor, following), None

        q, key = carry
        key, start_key, action_key = jax.random.split(key, 3)
        state = jax.random.choice(start_key, mdp.num_states, p=mdp.start)
        first = (q, key, state, behave(action_key, q[state], epsilon))
        return jax.lax.scan(step, first, length=config.episode_length)[0][:2], None

    q = jnp.zeros((mdp.num_states, mdp.num_actions))
    return jax.lax.scan(episode, (q, key), jnp.arange(config.episodes))[0][0].argmax(-1)


def numpy_loop(mdp: FiniteMDP, seed: int, config: TabularConfig, on_policy: bool) -> np.ndarray:
    """One seed, a step at a time."""
    rng, sums = np.random.default_rng(seed), mdp.probabilities.cumsum(-1)[..., :-1]
    actions, discount = mdp.num_actions, float(mdp.discount)
    q = np.zeros((mdp.num_states, actions))

    def behave(state: int, epsilon: float) -> Any:
        return rng.integers(actions) if rng.random() < epsilon else q[state].argmax()

    for number in range(config.episodes):
        epsilon = np.exp(-config.epsilon_decay * number)
        state = rng.choice(mdp.num_states, p=mdp.start)
        action = behave(state, epsilon)
        for _ in range(config.episode_length):
            outcome = sums[state, action].searchsorted(rng.random())
            successor = mdp.successors[state, action, outcome]
            following = behave(successor, epsilon)
            ahead = q[successor, following] if on_policy else q[successor].max()
            error = mdp.rewards[state, action, 0] + discount * ahead - q[state, action]
            q[state, action] += config.learning_rate * error
            state, action = successor, following
    return q.argmax(-1)
