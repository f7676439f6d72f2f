"""What an `episodic` critic sees beside the observation: the episode's steps and return so far.

Where a reward can be earned only once and the observation does not show it, as with a wiped spot
or an eaten morsel, these tell the critic how much is left. The policy never sees them.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp

from jaxrl_algorithms.collect import Transition
from jaxrl_algorithms.env import Box, Obs, ObservationSpace

SPACE = Box(-jnp.inf, jnp.inf, (2,))


class WithProgress(NamedTuple):
    """An observation and the progress beside it; or their spaces, or their normalisers."""

    obs: Obs
    progress: Any


def space_with_progress(space: ObservationSpace) -> WithProgress:
    """`space`, which must be one vector, beside that of the progress."""
    if not (isinstance(space, Box) and len(space.shape) == 1):
        raise ValueError("episodic needs an observation that is one vector")
    return WithProgress(space, SPACE)


def with_progress(seen: Transition) -> Transition:
    """`seen` with progress in its observations. Time running out is then a true ending."""
    step = seen.step
    before = jnp.stack([seen.episode_length - 1, seen.episode_return - step.reward], axis=-1)
    after = jnp.stack([seen.episode_length, seen.episode_return], axis=-1)
    step = step._replace(
        final_obs=WithProgress(step.final_obs, after),
        terminated=step.terminated | step.truncated,
        truncated=jnp.zeros_like(step.truncated),
    )
    return seen._replace(obs=WithProgress(seen.obs, before), step=step)


def joined(features: Obs) -> Obs:
    """Encoded observations, with the progress as their last two columns if they have it."""
    return jnp.concatenate(features, axis=-1) if isinstance(features, WithProgress) else features
