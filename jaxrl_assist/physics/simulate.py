"""Starting and stepping batches of environments."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_assist.physics.forward import assemble, substep
from jaxrl_assist.physics.kinematics import forward_kinematics
from jaxrl_assist.physics.lowering import over_blocks, run_rows
from jaxrl_assist.physics.model import Data, Model
from jaxrl_assist.physics.muscles import Fibre, for_each_fibre
from jaxrl_assist.physics.paths import measure_path
from jaxrl_assist.physics.symbolic import Computation

BISECTIONS = 48
START_LAG = 0.01  # seconds
MAX_SPEED = 1000.0  # in m/s or rad/s; only a failed integration reaches it


def blank_data(model: Model) -> Data:
    """Zeros in the shapes of one environment's `Data`."""
    free, fibres = np.zeros(len(model.free)), np.zeros(len(model.muscles))
    activation = np.zeros(len(model.muscles) + len(model.motors))
    return Data(free, free, free, activation, fibres, fibres, free, free, fibres)


def make_data(model: Model, position: Any = None, velocity: Any = None) -> Data:
    """Make start states, with the default activations and each fibre balanced against its tendon.

    Args:
        position, velocity: (batch, free coordinates). Each defaults to the model's own.

    Returns:
        NumPy arrays with a leading batch axis, which is 1 by default. The accelerations are zero
        until the first `step`, or until one of no length.
    """
    free = [model.coordinates[name] for name in model.free]
    position, velocity = np.broadcast_arrays(
        np.array([[c.default for c in free]] if position is None else position, float),
        np.array([[c.default_speed for c in free]] if velocity is None else velocity, float),
    )
    data = jax.tree.map(lambda x: np.tile(x, (len(position), 1)), blank_data(model))
    activation = data.activation + [x.default_activation for x in model.muscles + model.motors]
    data = data._replace(
        position=position.copy(),
        velocity=velocity.copy(),
        mean_velocity=velocity.copy(),
        activation=activation,
        fibre_length=_balanced_fibres(model, position, activation[:, : len(model.muscles)]),
    )
    # The integrator needs a past. The exact acceleration would do for slow motions, but a foot that
    # starts in the floor would overshoot. An implicit solve keeps only the slow part.
    smoothed = Computation(lambda x: assemble(model, x, START_LAG)[0].solve(), blank_data(model))
    return data._replace(mean_acceleration=smoothed(data))


def _balanced_fibres(model: Model, position: np.ndarray, activation: np.ndarray) -> np.ndarray:
    def path_lengths(position: np.ndarray) -> np.ndarray:
        motion = forward_kinematics(model, position, 0 * position, 0 * position)
        return np.array([measure_path(muscle.path, motion)[0] for muscle in model.muscles])

    def imbalance(*columns: np.ndarray) -> np.ndarray:
        return np.array(for_each_fibre(Fibre.imbalance, model.muscles, *columns))

    blank = blank_data(model)
    paths = Computation(path_lengths, blank.position)(position)
    too_long = Computation(imbalance, *[blank.fibre_length] * 3)
    low = np.zeros_like(paths) + [muscle.fibre.shortest for muscle in model.muscles]
    high = low + 1 + paths / [muscle.fibre.optimal_length for muscle in model.muscles]
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        shorter = too_long(paths, activation, middle) >= 0
        low, high = np.where(shorter, low, middle), np.where(shorter, middle, high)
    return low


def step(model: Model, data: Data, controls: Any, seconds: float = 0.01, substeps: int = 4) -> Data:
    """Advance a batch of environments under constant controls.

    JAX's arrays are stepped in JAX, in the type of `data`. NumPy's are stepped in NumPy and
    float64, which is far slower but needs no compiling.

    Args:
        data: with a leading batch axis.
        controls: (batch, muscles + motors), which are clipped to their bounds.
        seconds: with 0, only the accelerations and the fibres' velocities are computed.
        substeps: how many steps of the integrator share that time.

    Returns:
        The new `Data`.
    """
    if not (0 <= seconds < np.inf and isinstance(substeps, int) and substeps >= 1):
        raise ValueError(f"cannot step for {seconds!r} seconds in {substeps!r} substeps")
    computation = _recorded_substep(model, seconds / substeps)
    if not any(isinstance(x, jax.Array) for x in (*data, controls)):
        for _ in range(substeps):
            data = computation(data, controls)
        return data
    return _step_in_jax(computation, substeps, data, controls)


def has_diverged(data: Data) -> Any:
    """Whether the integration of one environment has given a NaN or an absurd number."""
    size = data.velocity @ data.velocity + data.fibre_length @ data.fibre_length
    size += 1e-12 * (data.acceleration @ data.acceleration + data.activation @ data.activation)
    return np.logical_not(size < MAX_SPEED**2)


@functools.lru_cache(maxsize=16)
def _recorded_substep(model: Model, seconds: float) -> Computation:
    blank = blank_data(model)
    return Computation(functools.partial(substep, model, seconds=seconds), blank, blank.activation)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _step_in_jax(computation: Computation, substeps: int, *args: Any) -> Data:
    data, controls = (x.pack(arg, jnp) for x, arg in zip(computation.arguments, args, strict=True))
    advance = over_blocks(functools.partial(run_rows, computation, repeat=substeps))
    return computation.result.unpack(advance(data, controls.astype(data.dtype)))
