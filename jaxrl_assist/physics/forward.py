"""One substep of one environment, stage by stage.

The integrator is the two-step backward differentiation formula (BDF2), made linearly implicit: it
evaluates the forces once, at a predicted state, and solves one linear system for the correction.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxrl_assist.physics.dynamics import Equations
from jaxrl_assist.physics.kinematics import forward_kinematics
from jaxrl_assist.physics.model import Data, Model
from jaxrl_assist.physics.muscles import Contraction, Fibre, for_each_fibre
from jaxrl_assist.physics.paths import measure_path
from jaxrl_assist.physics.symbolic import where

NEWEST = 2 / 3  # BDF2's weight on the rate at the end of a step; the last step's mean has the rest


class MuscleAction(NamedTuple):
    """A muscle's contraction, and the derivative of its path's length by each coordinate."""

    contraction: Contraction
    slopes: dict[str, Any]


def substep(model: Model, data: Data, controls: Any, seconds: float) -> Data:
    """Advance by `seconds`. With 0, only the accelerations and fibre velocities change.

    Args:
        data: of one environment, as recorded scalars.
        controls: (muscles + motors,), which are clipped to their bounds.
    """
    data = activate(model, data, controls, seconds)
    data = predict(data, seconds)
    equations, muscles = assemble(model, data, NEWEST * seconds)
    final = correct(model, data, equations.solve(), muscles, NEWEST * seconds)
    if seconds:
        return final
    return data._replace(acceleration=final.acceleration, fibre_velocity=final.fibre_velocity)


def activate(model: Model, data: Data, controls: Any, seconds: float) -> Data:
    """Move the activations toward the controls."""
    count = len(model.muscles)
    muscles = for_each_fibre(
        lambda fibre, level, control: fibre.activate(level, control, seconds),
        *(model.muscles, data.activation[:count], controls[:count]),
    )
    each = zip(model.motors, data.activation[count:], controls[count:], strict=True)
    motors = [motor.activate(level, control, seconds) for motor, level, control in each]
    return data._replace(activation=np.array(muscles + motors))


def predict(data: Data, seconds: float) -> Data:
    """Extrapolate the state as if it kept the rates of the last substep."""
    velocity = data.velocity + seconds * data.mean_acceleration
    return data._replace(
        position=data.position + seconds * _mean(data.mean_velocity, velocity),
        velocity=velocity,
        acceleration=data.mean_acceleration,
        fibre_length=data.fibre_length + seconds * data.mean_fibre_velocity,
        fibre_velocity=data.mean_fibre_velocity,
    )


def assemble(model: Model, data: Data, lag: float) -> tuple[Equations, list[MuscleAction]]:
    """Gather every force at the state in `data`. `lag` is that of `Equations`."""
    motion = forward_kinematics(model, data.position, data.velocity, data.acceleration)
    equations = Equations(motion, lag)
    equations.add_bodies()
    muscles = _add_muscles(model, data, equations)
    for motor, activation in zip(model.motors, data.activation[len(muscles) :], strict=True):
        motor.add_to(equations, activation)
    for force in model.forces:
        force.add_to(equations)
    return equations, muscles


def correct(
    model: Model, data: Data, correction: np.ndarray, muscles: list[MuscleAction], lag: float
) -> Data:
    """Turn the predicted state into the final one, given the `correction` to its acceleration."""
    velocity, acceleration = data.velocity + lag * correction, data.acceleration + correction
    moved = dict(zip(model.free, correction, strict=True))
    stretch = [sum(x * moved.get(name, 0.0) for name, x in m.slopes.items()) for m in muscles]

    def settle(fibre: Fibre, own: Contraction, stretch: Any, length: Any, mean: Any) -> Any:
        rate = own.fibre_velocity + lag * own.yielding * stretch
        length = length + lag * (rate - mean)
        free = (length > fibre.shortest) | (rate > 0)
        rates = (where(free, x, 0.0) for x in (rate, _mean(mean, rate)))
        return np.maximum(length, fibre.shortest), *rates

    own = [muscle.contraction for muscle in muscles]
    fibres = for_each_fibre(
        settle, model.muscles, own, stretch, data.fibre_length, data.mean_fibre_velocity
    )
    length, fibre_velocity, mean_fibre_velocity = np.array(fibres).reshape(-1, 3).T
    return Data(
        data.position + lag * lag * correction,
        velocity,
        acceleration,
        data.activation,
        length,
        fibre_velocity,
        _mean(data.mean_velocity, velocity),
        _mean(data.mean_acceleration, acceleration),
        mean_fibre_velocity,
    )


def _mean(last_mean: Any, newest: Any) -> Any:
    """BDF2's mean rate over a step."""
    return (1 - NEWEST) * last_mean + NEWEST * newest


def _add_muscles(model: Model, data: Data, equations: Equations) -> list[MuscleAction]:
    paths = [measure_path(muscle.path, equations.motion) for muscle in model.muscles]
    contractions = for_each_fibre(
        lambda fibre, *state: fibre.contract(*state, equations.lag),
        model.muscles,
        [length for length, _ in paths],
        data.activation[: len(paths)],
        data.fibre_length,
        data.fibre_velocity,
    )
    for muscle, (_, slopes), own in zip(model.muscles, paths, contractions, strict=True):
        equations.add_force(slopes, -own.tension, equations.lag * own.stiffness)
        equations.records[muscle.name] = [own.tension]
    return [MuscleAction(own, slopes) for own, (_, slopes) in zip(contractions, paths, strict=True)]
