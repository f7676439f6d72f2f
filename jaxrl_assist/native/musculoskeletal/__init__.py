"""The `opensim/` tasks in JAX. Their rules are the bridge's, and their physics is `physics`."""

import os
from numbers import Integral
from typing import Any

import numpy as np

from jaxrl_assist.native.musculoskeletal.env import MusculoskeletalEnv
from jaxrl_assist.native.musculoskeletal.subject import Parameters, Subject
from jaxrl_bridges.opensim.rules import Rules, check_choice, check_within
from jaxrl_bridges.opensim.tasks import Walker

__all__ = ["MusculoskeletalEnv", "Parameters", "make"]

SUBSTEPS = {"reference": 4, "fast": 2}  # in each 0.01 s
MAX_FACTOR, MAX_SUBSTEPS = 100, 1000


def make(
    name: str,
    num_envs: int = 1,
    *,
    model_file: str | os.PathLike[str] | None = None,
    fidelity: str = "reference",
    substeps: int | None = None,
    render_mode: str | None = None,
    varied_starts: float = 0.0,
    randomise: float = 0.0,
    **options: Any,
) -> MusculoskeletalEnv:
    """`num_envs` episodes of `name`, such as "Prosthetics-v2".

    Args:
        model_file: a .osim file to use in place of the task's own.
        fidelity: "reference" takes substeps of 2.5 ms, and "fast" of 5 ms.
        substeps: how many to take in each 0.01 s, in place of a fidelity.
        render_mode: None or "rgb_array", as for OpenSim. `render` draws with either.
        varied_starts: the share of a walker's training episodes that begin in mid-stride.
        randomise: each episode scales each of the `Parameters` by a factor within 1 +- this.
        options: fields of `Parameters`, and the options of the bridge's `Rules`.
    """
    factors = {key: options.pop(key) for key in Parameters._fields if key in options}
    rules = Rules(f"opensim/{name}", model_file is not None, **options)
    check_choice("fidelity", fidelity, tuple(SUBSTEPS))
    if substeps is not None and fidelity != "reference":
        raise ValueError('fidelity="fast" has no effect when substeps is given: drop one')
    substeps = SUBSTEPS[fidelity] if substeps is None else substeps
    check_within("substeps", substeps, 2, MAX_SUBSTEPS, Integral)
    check_choice("render_mode", render_mode, (None, "rgb_array"))
    check_within("varied_starts", varied_starts, 0, 1)
    check_within("randomise", randomise, 0, 0.99)
    subject = Subject(rules.task, model_file)
    if varied_starts and not (isinstance(rules.task, Walker) and subject.anatomy.segments):
        raise ValueError("varied_starts is for tasks on two legs")
    for key, value in factors.items():
        check_within(key, value, 0.01 if key == "prosthesis_mass" else 0, MAX_FACTOR)
        if value != 1 and key not in subject.parameter_names:
            raise ValueError(f"{key} has no effect, as the model has no such part: drop it")
    given = Parameters(**factors)
    given = given._replace(muscle_strength=np.full(len(subject.model.muscles), given[-1], float))
    return MusculoskeletalEnv(rules, subject, num_envs, substeps, given, varied_starts, randomise)
