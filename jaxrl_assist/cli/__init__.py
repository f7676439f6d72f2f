"""The `jaxrl-assist` command. Each subcommand is the module of its name."""

from collections.abc import Sequence

from jaxrl_assist.cli.dispatch import dispatch

COMMANDS = {
    "train": "train an algorithm on an environment",
    "eval": "score a trained policy on fresh episodes",
    "plot": "draw learning curves with confidence bands",
    "render": "record a policy as a GIF",
    "export": "write a policy that runs with NumPy alone",
    "sweep": "search hyperparameters by seeds",
    "drinking": "compare the drinking solvers, or replay a force log",
    "serve": "host simulators for other machines, over HTTP",
    "envs": "list the environments",
    "doctor": "check the installation",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, by default this process's, and return its exit code."""
    return dispatch("jaxrl-assist", __name__, COMMANDS, argv)
