"""The equations of motion of a tree: Newton-Euler, composite rigid bodies, and a sparse solve."""

from typing import Any

import numpy as np

from jaxrl_assist.physics.geometry import cross_matrix, cross_product, symmetric
from jaxrl_assist.physics.kinematics import Kinematics, RigidLink


class Equations:
    """The linear system of one substep, to which every force adds its term.

    Forces are evaluated on a predicted `motion`, and the unknown is the correction to its
    acceleration. A stiff force also gives its impedance: how much it falls for each unit by which
    the velocity exceeds the predicted one. That joins the mass matrix, and keeps the step stable.

    Attributes:
        motion: the prediction.
        lag: seconds. A correction changes the velocity by `lag` times itself, and the position by
            `lag` times that. So an impedance is a damping plus `lag` times a stiffness.
        records: what each force reports, by its name.
    """

    def __init__(self, motion: Kinematics, lag: float) -> None:
        self.motion, self.lag = motion, lag
        self.records: dict[str, list[Any]] = {}
        size = len(motion.model.free)
        self._force, self._matrix = np.zeros(size, object), np.zeros((size, size), object)
        self._wrench = {link: np.zeros(6, object) for link in motion.links}
        self._inertia = {link: np.zeros((6, 6), object) for link in motion.links}

    def add_force(self, arms: dict[str, Any], force: Any, impedance: Any = 0.0) -> None:
        """Add a force that acts on coordinates, through a moment arm for each by name."""
        free = self.motion.model.free
        moved = [(free[name], arm) for name, arm in arms.items() if name in free]
        for row, arm in moved:
            self._force[row] += arm * force
            for column, other in moved:
                self._matrix[row, column] += self.lag * impedance * arm * other

    def add_wrench(self, link: RigidLink, wrench: np.ndarray, inertia: Any = 0.0) -> None:
        """Add a torque and a force (6,) at a link's origin, in its axes.

        Args:
            inertia: (6, 6), added to the link's. For a stiff force, `lag` times its impedance.
        """
        self._wrench[link] = self._wrench[link] + wrench
        self._inertia[link] = self._inertia[link] + inertia

    def add_bodies(self) -> None:
        """Add each body's inertia and weight."""
        model = self.motion.model
        own = {link: np.zeros((6, 6)) for link in self.motion.links}
        for body in model.bodies:
            link, frame = self.motion.frames[body.name]
            inertia = np.zeros((6, 6), object)
            inertia[:3, :3] = frame.rotation @ body.inertia @ frame.rotation.T
            inertia[3:, 3:] = body.mass * np.eye(3)
            own[link] = own[link] + shift_inertia(inertia, frame.point(body.centre))
        for link, inertia in own.items():
            acceleration = link.acceleration - model.gravity @ link.pose.rotation
            momentum = (inertia[:, :3] @ link.spin).reshape(2, 3)
            gyroscopic = (momentum @ cross_matrix(link.spin).T).ravel()
            needed = inertia @ np.append(link.spin_rate, acceleration) + gyroscopic
            self.add_wrench(link, -needed, inertia)

    def solve(self) -> np.ndarray:
        """The correction (free,) to the predicted acceleration."""
        force, matrix = self._force.copy(), self._matrix.copy()
        wrench, inertia = dict(self._wrench), dict(self._inertia)
        for link in reversed(self.motion.links):
            if link.parent is None:
                break
            composite = symmetric(inertia[link])
            for row, motion in link.motions.items():
                force[row] += motion @ wrench[link]
                reaction = composite @ motion
                for above in link.lineage():
                    for column, other in above.motions.items():
                        matrix[row, column] += other @ reaction
                    reaction = _wrench_in_parent(above, reaction)
            wrench[link.parent] = wrench[link.parent] + _wrench_in_parent(link, wrench[link])
            inertia[link.parent] = inertia[link.parent] + _inertia_in_parent(link, composite)
        return _solve_from_leaves(matrix, force)


def shift_inertia(inertia: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """A spatial inertia (6, 6) about a point at `offset` (3,), taken about the origin instead."""
    shift = np.eye(6, dtype=object)
    shift[:3, 3:] = cross_matrix(offset)
    return symmetric(shift @ inertia @ shift.T)


def _wrench_in_parent(link: RigidLink, wrench: np.ndarray) -> np.ndarray:
    torque, force = link.to_parent(wrench[:3]), link.to_parent(wrench[3:])
    return np.append(torque + cross_product(link.offset, force), force)


def _inertia_in_parent(link: RigidLink, inertia: np.ndarray) -> np.ndarray:
    for turn in reversed(link.turns):
        blocks = inertia.reshape(2, 3, 2, 3).swapaxes(1, 2)
        inertia = symmetric((turn @ blocks @ turn.T).swapaxes(1, 2).reshape(6, 6))
    return shift_inertia(inertia, link.offset)


def _solve_from_leaves(matrix: np.ndarray, force: np.ndarray) -> np.ndarray:
    """Solve a positive definite system, given its lower triangle, by Gaussian elimination.

    Starting from the last row, the zeros between the branches of a tree stay zeros.
    """
    for last in reversed(range(len(force))):
        inverse = 1 / matrix[last, last]
        ratios = matrix[last, :last] * inverse
        for row, ratio in enumerate(ratios):
            if ratio != 0:
                matrix[row, : row + 1] -= ratio * matrix[last, : row + 1]
                force[row] -= ratio * force[last]
        matrix[last, :last], force[last] = ratios, force[last] * inverse
    for row in range(1, len(force)):
        force[row] -= matrix[row, :row] @ force[:row]
    return force
