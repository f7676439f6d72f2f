"""Users' torsos, in Flax Linen or NNX: each becomes a Linen module that is known to train."""

from collections.abc import Callable
from typing import Any, TypeAlias

import flax.linen as nn
import jax
from flax import errors
from jax import Array

from jaxrl_algorithms.env import Obs
from jaxrl_algorithms.tuning.keys import standard_key

# A Linen module; an NNX module, whose weights every run starts from; or a function from
# `nnx.Rngs` to an NNX module, which draws new weights for each seed and each network.
Torso: TypeAlias = nn.Module | Callable[..., Any]

_STATELESS = "a torso can hold only parameters, so use LayerNorm for BatchNorm, and no dropout"


def checked_torso(role: str, torso: Torso | None, default: nn.Module, example: Obs) -> nn.Module:
    """`torso` as a Linen module, or `default` if it is None.

    Args:
        role: what to call it in an error, such as "actor".
        example: a batch of one of its inputs.

    Raises:
        ValueError: if it does not give (batch, width), or has state that training would not update.
    """
    if torso is None:
        return default
    module = torso if isinstance(torso, nn.Module) else _from_nnx(role, torso)
    batch = jax.tree.map(lambda x: jax.ShapeDtypeStruct((3, *x.shape[1:]), x.dtype), example)

    def trial(features: Obs) -> Any:
        variables = module.init(jax.random.key(0), features)
        if others := sorted(set(variables) - {"params"}):
            raise ValueError(f"the {role} torso keeps {others[0]}: {_STATELESS}")
        return module.apply(variables, features)

    try:
        output = jax.eval_shape(trial, batch)
    except errors.InvalidRngError as error:
        raise ValueError(f"the {role} torso draws random numbers: {_STATELESS}") from error
    shape: Any = getattr(output, "shape", ())
    if len(shape) != 2 or shape[0] != 3:
        got = jax.tree.map(lambda x: x.shape, output)
        raise ValueError(f"the {role} torso must give (batch, width): a batch of 3 gave {got}")
    return module


def _from_nnx(role: str, torso: Any) -> nn.Module:
    problem = f"the {role} torso must be a Flax module, or a function from nnx.Rngs to one"
    if not callable(torso) or (isinstance(torso, type) and issubclass(torso, nn.Module)):
        raise ValueError(f"{problem}, got {torso!r:.80}")
    from flax import nnx  # only here: flax 0.12.12 cannot import it beside jax 0.12.2

    def build(key: Array) -> Any:
        return torso if isinstance(torso, nnx.Module) else torso(nnx.Rngs(standard_key(key)))

    if not isinstance(template := build(jax.random.key(0)), nnx.Module):
        raise ValueError(f"{problem}, got a function to a {type(template).__name__}")
    graph, params, *rest = nnx.split(nnx.clone(template), nnx.Param, ...)
    names = [_path(path) for path, _ in jax.tree.leaves_with_path(params)]

    def draw(key: Array) -> dict[str, Array]:
        leaves = jax.tree.leaves(nnx.state(build(key), nnx.Param))
        return dict(zip(names, map(jax.numpy.array, leaves), strict=True))

    class NNXTorso(nn.Module):
        @nn.compact
        def __call__(self, features: Obs) -> Array:
            weights = self.param("nnx", draw)
            own = jax.tree.unflatten(jax.tree.structure(params), [weights[x] for x in names])
            module = nnx.merge(graph, own, *rest, copy=True)
            before = {_path(at): x for at, x in jax.tree.leaves_with_path(nnx.state(module))}
            output = module(features)
            for at, x in jax.tree.leaves_with_path(nnx.state(module)):
                if x is not before.get(_path(at), x):
                    raise ValueError(f"the {role} torso changes its {_path(at)}: {_STATELESS}")
            return output

    return NNXTorso()


def _path(keys: Any) -> str:
    return jax.tree_util.keystr(keys, simple=True, separator=".").removesuffix(".value")
