"""OpenSim as the oracle of the JAX physics, for the benchmark and for the tests."""

import os
from typing import Any

import jax
import numpy as np

from jaxrl_assist import physics
from jaxrl_assist.physics.kinematics import forward_kinematics
from jaxrl_bridges.opensim import integrators
from jaxrl_bridges.opensim.simulation import Simulation, load_osim


class Oracle:
    """One .osim file, as `model` in our physics and as `sim` in OpenSim."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.model = physics.read_osim(path)
        self.sim = Simulation(load_osim(path), integrators.REFERENCE)
        self.low, self.high = self.sim.low.clip(-1), self.sim.high.clip(max=1)

    def random_states(self, count: int, seed: int) -> tuple[physics.Data, np.ndarray]:
        """States and controls around the default pose, with feet in the floor and limits passed."""
        rng, start = np.random.default_rng(seed), physics.make_data(self.model)
        spread = [0.04 if name.endswith("_ty") else 0.3 for name in self.model.free]
        position = start.position + rng.normal(0, spread, (count, len(spread)))
        data = physics.make_data(self.model, position, rng.normal(0, 1, position.shape))
        controls, activation = rng.uniform(self.low, self.high, (2, count, len(self.low)))
        shortest = [muscle.fibre.shortest for muscle in self.model.muscles]
        length = data.fibre_length * rng.uniform(0.93, 1.02, data.fibre_length.shape)
        length = np.maximum(length, np.add(shortest, 0.05))
        return data._replace(activation=activation, fibre_length=length), controls

    def rates(self, data: physics.Data, controls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """OpenSim's accelerations (batch, free) and fibre velocities (batch, muscles)."""
        accelerations, fibres = [], []
        for index, control in enumerate(controls):
            self.set_state(jax.tree.map(lambda x, index=index: x[index], data), control)
            self.sim.model.realizeAcceleration(self.sim.state)
            accelerations.append(self.free("getAccelerationValue"))
            fibres.append(self.sim.each("muscles", "getFiberVelocity"))
        optimal = [muscle.fibre.optimal_length for muscle in self.model.muscles]
        return np.array(accelerations), np.array(fibres) / optimal

    def set_state(self, data: physics.Data, controls: np.ndarray) -> None:
        """Put OpenSim in the state of one environment."""
        sim, model = self.sim, self.model
        sim.reset()
        for name, value, speed in zip(model.free, data.position, data.velocity, strict=True):
            sim.parts["coordinates"][name].setValue(sim.state, value, False)
            sim.parts["coordinates"][name].setSpeedValue(sim.state, speed)
        for muscle, length in zip(model.muscles, data.fibre_length, strict=True):
            metres = length * muscle.fibre.optimal_length
            sim.parts["muscles"][muscle.name].setStateVariableValue(
                sim.state, "fiber_length", metres
            )
        for actuator, level in zip(model.muscles + model.motors, data.activation, strict=True):
            if getattr(actuator, "time_constant", True):
                part = sim.parts["actuators"][actuator.name]
                part.setStateVariableValue(sim.state, "activation", level)
        sim.restore(sim.moment._replace(variables=sim.state.getY().to_numpy(), controls=controls))

    def free(self, method: str) -> list[Any]:
        """What a method of OpenSim's gives for each free coordinate."""
        parts = self.sim.parts["coordinates"]
        return [getattr(parts[name], method)(self.sim.state) for name in self.model.free]

    def random_controls(self, episodes: int, steps: int, seed: int) -> np.ndarray:
        """(steps, episodes, controls), held for 1, 4 or 10 steps in one episode after another."""
        drawn = np.random.default_rng(seed).uniform(size=(steps, episodes, len(self.low)))
        holds = np.resize([1, 4, 10], episodes)
        held = np.arange(steps)[:, None] // holds * holds
        return self.low + (self.high - self.low) * drawn[held, np.arange(episodes)]

    def final_positions(self, controls: np.ndarray) -> np.ndarray:
        """OpenSim's coordinates (episodes, free) after `controls` from the default pose."""
        found = []
        for episode in controls.swapaxes(0, 1):
            self.sim.reset()
            if not all(map(self.sim.advance, episode)):
                raise RuntimeError("OpenSim's integrator failed")
            found.append(self.free("getValue"))
        return np.array(found)

    def watched_points(self, positions: Any) -> np.ndarray:
        """Where (batch, 3) the pelvis is, or else the last body, for `positions` (batch, free)."""
        names = [body.name for body in self.model.bodies]
        body, still = "pelvis" if "pelvis" in names else names[-1], np.zeros(len(self.model.free))
        motions = (forward_kinematics(self.model, x, still, still) for x in np.float64(positions))
        return np.array([motion.pose(body).position for motion in motions], float)
