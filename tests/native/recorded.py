"""Native episodes that begin where Assistive Gym's recorded ones do."""

import jax
import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from jaxrl_algorithms.tuning import parallel
from jaxrl_assist.native.tables import frame
from jaxrl_assist.native.world import StartState

ANGLES = {"Feeding": slice(10, 17), "BedBathing": slice(7, 14), "ScratchItch": slice(13, 20)}


def frames(hinge, root, angles):
    """A chain's links (n, 4, 4), in NumPy."""
    found = [np.vstack([root, [0, 0, 0, 1]])]
    for (fixed, cos, sin), q in zip(hinge.swapaxes(0, 1), angles, strict=True):
        local = fixed + cos * np.cos(q) + sin * np.sin(q)
        found.append(found[-1] @ np.vstack([local, [0, 0, 0, 1]]))
    return np.array(found[1:])


def start(model, task, first, female):
    """The `StartState` that shows as the observation `first`, and the itch if the task has one.

    An observation does not show a tremor, so the person has none.
    """
    person = jax.tree.map(lambda x: x[..., -int(female)].astype(float), model.person)
    x, y, z = model.placement["base"]

    def seen_from_base(values):
        base = np.vstack([frame([*values[:2], z, 0, 0, values[2]]), [0, 0, 0, 1]])
        return np.linalg.inv(base) @ frames(person.limb.hinge, person.chest, values[3:])

    def errors(values):
        limb = seen_from_base(values)
        if task == "Feeding":
            turn = Rotation.from_matrix(limb[-1, :3, :3]) * Rotation.from_quat(first[20:24]).inv()
            seen = np.r_[limb[-1, :3, 3] - first[17:20], turn.as_rotvec()]
        else:
            wrist = limb[6, :3] @ [*person.landmark, 1]
            seen = np.r_[limb[5, :3, 3], limb[6, :3, 3], wrist] - first[-10:-1]
        return np.r_[seen, 1e-3 * (values - prior) * [*[firm] * 3, *[10] * len(person.angles)]]

    firm = 1e3 if "fixed_yaw" in model.placement else 1
    prior = np.r_[x, y, model.placement.get("fixed_yaw", 0), person.angles]
    values = least_squares(errors, prior).x
    middle = (model.arm.lower + model.arm.upper)[:, 0] / 2
    arm = (first[ANGLES[task]] - middle + np.pi) % (2 * np.pi) - np.pi + middle
    base = frame([*values[:2], z, 0, 0, values[2]])
    places = (np.linalg.inv(seen_from_base(values)[-2:]) @ [*first[10:13], 1])[:, :3]
    on_forearm = np.hypot(*places[1, :2]) < np.hypot(*places[0, :2])
    found = StartState(base, np.r_[arm, values[3:]], female, 1.0, 1.0, 0 * person.angles)
    return found, (on_forearm, places[int(on_forearm)])


def begin(env, task, recording):
    """The state of `env` with the recording's episodes in it, repeated to fill the batch."""
    rows = zip(recording["obs"][:, 0], recording["gender"] == "female", strict=True)
    found = [start(env.model, task, *row) for row in rows]
    index = np.arange(env.num_envs) % len(found)
    starts, itch = jax.tree.map(lambda *x: jax.device_put(np.stack(x, -1)[..., index]), *found)
    state, _ = parallel.jit(env.begin, once=True)(jax.random.key(0), starts, env.physics)
    if task == "ScratchItch":
        state = state._replace(progress=state.progress._replace(on_forearm=itch[0], place=itch[1]))
    return state
