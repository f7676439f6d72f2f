import sys

from jaxrl_assist.cli.dispatch import dispatch

BENCHMARKS = {
    "bridge": "Assistive Gym and the worker pool against upstream, Gymnasium and Stable-Baselines3",
    "fidelity": "Assistive Gym's returns at both fidelities under a scripted controller",
    "native": "the JAX assistive tasks against Assistive Gym: speed, returns and stability",
    "opensim": "the OpenSim bridge against osim-rl, and DDPG on it against Stable-Baselines3",
    "musculoskeletal": "the OpenSim models in JAX against OpenSim: speed, accuracy and stability",
    "ablation": "the prosthetics recipe part by part: a table and curves of score and fall rate",
    "scale": "asynchronous collection against Gymnasium, and Ray and HTTP against local workers",
    "drinking": "the tabular solvers against NumPy, plain JAX, pymdptoolbox and mdpax",
    "algorithms": "the deep algorithms against rejax, SBX, Stable-Baselines3 and sb3-contrib",
    "extensions": "wrappers and a registered task, against training without them",
    "scores": "the presets against published scores",
    "paper": "the assistive paper's table and curves: PPO, recurrent PPO and PPG on three tasks",
    "commands": "whole commands, cold and warm, at a usual size and at ten times that",
    "functions": "the public functions, in the same way",
}

sys.exit(dispatch("python -m benchmarks", "benchmarks", BENCHMARKS))
