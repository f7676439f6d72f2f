"""Random numbers that are cheap to draw on a CPU, and the same on any number of devices."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.random import define_prng_impl
from jax.typing import ArrayLike

from jaxrl_algorithms.tuning.control import unfused


def fast_key(key: Array) -> Array:
    """A Philox key with the entropy of `key`, which may be of any kind, typed or raw.

    On a CPU each use of JAX's default generator compiles to a loop of ten kernels. Philox fuses
    with what uses it. `jax.random.poisson` refuses such a key: users' code gets a `standard_key`.
    """
    return _rewrapped(key, "philox4x32" if jax.device_count() == 1 else PORTABLE_PHILOX)


def standard_key(key: Array) -> Array:
    """The same entropy in a key of JAX's default kind, which every sampler takes."""
    return _rewrapped(key, "threefry2x32")


def split_by_counting(key: Array, size: int) -> tuple[Array, Array, Array]:
    """From a `fast_key`, the next key and two arrays of `size` keys, without hashing.

    Both generators give independent streams for distinct keys, so counting will do (Salmon et
    al. 2011). Only this function may use the next key, and only samplers and `split` the others.
    """
    words = jax.random.key_data(key)
    offsets = np.zeros((2, size, 2), np.uint32)
    offsets[..., 0] = 1 + np.arange(2 * size).reshape(2, size)
    following = words + np.array([0, 1], np.uint32)
    return fast_key(following), fast_key(words + offsets[0]), fast_key(words + offsets[1])


def random_below(key: Array, bound: ArrayLike, count: int) -> Array:
    """`count` integers in [0, bound) by one multiplication, where `jax.random.randint` divides."""
    high_word = jax.lax.mulhi if jax.device_count() == 1 else _high_word
    return jnp.int32(high_word(jax.random.bits(key, (count,), jnp.uint32), jnp.uint32(bound)))


def random_rows(key: Array, table: Array, filled: Array, count: int) -> Array:
    """`count` of the first `filled` rows of `table`, drawn uniformly with replacement."""
    # With the row numbers all known first, the rows' cache misses overlap.
    chosen = unfused(jnp.ravel, random_below(key, filled, count))
    return table.at[chosen].get(mode="promise_in_bounds")


def shuffled(key: Array, rows: int, epochs: int, minibatches: int) -> Array:
    """Shuffle `rows` rows into `minibatches` equal minibatches, anew for each of `epochs`.

    A Feistel network on (minibatch, place) is a permutation at any size, and costs far less
    than the sort in `jax.random.permutation`.

    Returns:
        Row numbers of shape (epochs x minibatches, rows / minibatches).
    """
    size = rows // minibatches
    shape = (epochs, minibatches, size)
    batch, place = (jax.lax.broadcasted_iota(jnp.uint32, shape, axis) for axis in (1, 2))
    for first, second in jax.random.bits(key, (3, 2, epochs, 1, 1)):
        batch = (batch + _hash(place ^ first)) % minibatches
        place = (place + _hash(batch ^ second)) % size
    return (batch * size + place).reshape(epochs * minibatches, size)


def _hash(x: Array) -> Array:
    """MurmurHash3's finaliser, cut to 31 bits so that adding an index cannot wrap."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return (x ^ (x >> 16)) >> 1


def _rewrapped(key: Array, impl: Any) -> Array:
    return jax.random.wrap_key_data(jax.random.key_data(key)[..., -2:], impl=impl)


# jax 0.10 cannot compile `mulhi`, which its Philox uses, for several devices. What follows draws
# the same numbers without it.


def _high_word(x: Any, y: Any) -> Array:
    """The upper 32 bits of the product of two uint32 arrays."""
    middle = (x >> 16) * (y & 0xFFFF) + ((x & 0xFFFF) * (y & 0xFFFF) >> 16)
    carried = (x & 0xFFFF) * (y >> 16) + (middle & 0xFFFF)
    return (x >> 16) * (y >> 16) + (middle >> 16) + (carried >> 16)


@jax.jit
def _philox(key: Array, a: Array, b: Array, c: Array, d: Array) -> tuple[Array, ...]:
    """The ten rounds of Philox 4x32 on the counter (a, b, c, d)."""
    m, n = np.uint32(0xD2511F53), np.uint32(0xCD9E8D57)
    for _ in range(10):
        a, b, c, d = _high_word(c, n) ^ b ^ key[0], c * n, _high_word(a, m) ^ d ^ key[1], a * m
        key += np.array([0x9E3779B9, 0xBB67AE85], np.uint32)
    return a, b, c, d


def _counters(shape: Any) -> Array:
    return jax.lax.iota(jnp.uint32, np.prod(shape, dtype=int)).reshape(shape)


def _fold_in(key: Array, data: Any) -> Array:
    return jnp.stack(_philox(key, *np.zeros(3, np.uint32), jnp.uint32(data))[:2], axis=-1)


def _bits(key: Array, width: int, shape: Any) -> Array:
    a, b, c, d = _philox(key, np.uint32(0), _counters(shape), *np.zeros(2, np.uint32))
    return jnp.uint64(a) << 32 | b if width == 64 else (a ^ b ^ c ^ d).astype(f"uint{width}")


PORTABLE_PHILOX = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _fold_in(jnp.zeros(2, jnp.uint32), seed),
    split=lambda key, shape: _fold_in(key, _counters(shape)),
    random_bits=_bits,
    fold_in=_fold_in,
    name="portable_philox4x32",
    tag="philox",
)
