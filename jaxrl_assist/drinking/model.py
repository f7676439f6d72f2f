"""The drinking MDP. Its tables drive the solvers, the emulator and the Gymnasium environment."""

import dataclasses
import math
from numbers import Integral, Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrl_algorithms.env import Env
from jaxrl_algorithms.tabular import FiniteMDP, emulator
from jaxrl_algorithms.tabular.mdp import check_distributions
from jaxrl_assist.drinking import rules
from jaxrl_assist.drinking.rules import REGIONS


class DrinkingModel(struct.PyTreeNode, kw_only=True):
    """A cup that tilts in `levels` steps, and a user who asks for down, stay or up.

    Attributes:
        levels: how many positions the cup has.
        terminating: whether reaching the top level ends the episode.
        episode_length: the steps after which an episode is cut off.
        discount: of later rewards, from 0 to under 1.
        reward, penalty: the rewards for following the user's intent and for anything else.
        intent: (3, 3), the chance of each next force region (column) after each region (row).
            Uniform by default. An episode starts at level 0 in a uniformly drawn region.
    """

    levels: int = struct.field(pytree_node=False, default=10)
    terminating: bool = struct.field(pytree_node=False, default=False)
    episode_length: int = struct.field(pytree_node=False, default=200)
    reward: float = 1.0
    penalty: float = -1.0
    discount: float = 0.1
    intent: Any = None

    def mdp(self) -> FiniteMDP:
        """The model as a finite MDP with S = 3 x levels states and 3 actions.

        Returns:
            Tables of shape (S, 3, 3). The last axis is the next force region.
        """
        self.check()
        states = REGIONS * self.levels
        level, region = np.divmod(np.arange(states), REGIONS)
        action = np.arange(len(rules.ACTIONS))
        reached = rules.next_level(level[:, None], action, self.levels)[..., None]
        successors = rules.state_index(reached, np.arange(REGIONS)).astype(np.int32)
        followed = action == rules.intent_policy(self.levels)[:, None]
        over = self.terminal[:, None, None]
        # NumPy builds the tables with no compilation; JAX is needed only for traced parameters.
        xp = jnp if any(isinstance(x, jax.Array) for x in jax.tree.leaves(self)) else np
        chain = xp.full((REGIONS,) * 2, 1 / REGIONS) if self.intent is None else self.intent
        rewards = xp.where(followed[..., None], self.reward, self.penalty)
        return FiniteMDP(
            successors=successors,
            probabilities=xp.broadcast_to(xp.asarray(chain, float)[region, None], successors.shape),
            rewards=xp.where(over, 0.0, rewards),
            ends=over | self.terminal[successors[..., :1]],
            start=(level == 0) / REGIONS,
            discount=xp.asarray(self.discount, float),
        )

    @property
    def terminal(self) -> np.ndarray:
        """(3 x levels,) booleans: the states in which the episode is over."""
        return self.terminating & (np.arange(REGIONS * self.levels) // REGIONS == self.levels - 1)

    def complete(self, policy: Any) -> np.ndarray:
        """`policy`, (..., S), with the user's intent in the terminal states.

        A solver has no reason to prefer any action there, but a controller still has to act.
        """
        return np.where(self.terminal, rules.intent_policy(self.levels), policy)

    def check(self) -> None:
        """Raise a ValueError that names the first parameter out of its range."""
        rules.check_levels(self.levels)
        if not isinstance(self.terminating, bool):
            raise ValueError(f"terminating must be true or false, got {self.terminating!r}")
        if not (isinstance(self.episode_length, Integral) and self.episode_length >= 1):
            raise ValueError(f"episode_length must be at least 1, got {self.episode_length!r}")
        if any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(self)):
            return
        for name in ("reward", "penalty", "discount"):
            value = getattr(self, name)
            if not (isinstance(value, Real | jax.Array | np.ndarray) and math.isfinite(value)):
                raise ValueError(f"{name} must be a finite number, got {value!r}")
        if not self.reward > self.penalty:
            raise ValueError(f"reward must exceed penalty, got {self.reward} and {self.penalty}")
        if not 0 <= self.discount < 1:
            raise ValueError(f"discount must be at least 0 and under 1, got {self.discount}")
        if self.intent is not None:
            if np.shape(self.intent) != (REGIONS, REGIONS):
                raise ValueError(f"intent must have shape (3, 3), got {np.shape(self.intent)}")
            check_distributions("each row of intent", np.asarray(self.intent, float))


def named_model(**parameters: Any) -> DrinkingModel:
    """A `DrinkingModel` of these parameters. An unknown name is a ValueError that lists them."""
    names = [field.name for field in dataclasses.fields(DrinkingModel)]
    if unknown := [name for name in parameters if name not in names]:
        raise ValueError(f"the drinking model has no {unknown[0]!r}: it has {', '.join(names)}")
    return DrinkingModel(**parameters)


def make(num_envs: int, terminating: bool = False, **parameters: Any) -> Env:
    """The drinking model as a JAX environment.

    Args:
        num_envs: how many copies step together.
        terminating: whether reaching the top level ends the episode.
        **parameters: the other fields of `DrinkingModel`.

    Returns:
        An `Env` whose observations are states and whose actions are 0, 1 or 2, each (num_envs,).
    """
    model = named_model(terminating=terminating, **parameters)
    return emulator(model.mdp(), num_envs, model.episode_length)
