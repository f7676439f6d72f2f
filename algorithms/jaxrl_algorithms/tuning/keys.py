"""Random keys that are cheap to compile."""

import jax
import numpy as np
from jax import Array


def fast_key(key: Array) -> Array:
    """A Philox key with the entropy of `key`, which may be of any kind, typed or raw.

    On a CPU each use of JAX's default generator compiles to a loop of ten kernels. Philox fuses
    with what uses it. `jax.random.poisson` refuses such a key: users' code gets a `standard_key`.
    """
    # jax 0.10.2 cannot compile Philox for several devices.
    return _rewrapped(key, "philox4x32") if jax.device_count() == 1 else standard_key(key)


def standard_key(key: Array) -> Array:
    """The same entropy in a key of JAX's default kind, which every sampler takes."""
    return _rewrapped(key, "threefry2x32")


def tick(key: Array, size: int) -> tuple[Array, Array, Array]:
    """From a `fast_key`, the next key and two arrays of `size` keys, without hashing.

    Both generators give independent streams for distinct keys, so counting will do (Salmon et
    al. 2011). Only `tick` may use the next key, and only samplers and `split` the others.
    """
    words = jax.random.key_data(key)
    offsets = np.zeros((2, size, 2), np.uint32)
    offsets[..., 0] = 1 + np.arange(2 * size).reshape(2, size)
    following = words + np.array([0, 1], np.uint32)
    return fast_key(following), fast_key(words + offsets[0]), fast_key(words + offsets[1])


def _rewrapped(key: Array, impl: str) -> Array:
    return jax.random.wrap_key_data(jax.random.key_data(key)[..., -2:], impl=impl)
