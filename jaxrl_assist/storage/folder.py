"""The folder of a run: its settings in `run.json`, and a subfolder for each seed."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from jaxrl_assist import pretrained
from jaxrl_assist.algorithms import CONFIGS, algorithm
from jaxrl_assist.files import PathLike, atomic, json_text, refuse_existing

FORMAT = 1
POLICY = "policy.npz"
CHECKPOINT = "checkpoint.npz"
METRICS = "metrics.csv"
DIVERGED = "diverged"  # an empty file, in the folder of a seed that reached NaN
LOCK = ".lock"

# What a resumed run must share with the stored one.
IDENTITY = ("algorithm", "env", "env_options", "seeds", "config")
# How a run collects, unless its settings say otherwise.
IN_LOCK_STEP = {"asynchronous": False, "max_lag": None}
# Options of an environment that change where and how it runs, and not what it is.
PLACEMENT = frozenset(
    {"workers", "spares", "timeout", "max_failures", "path"} | {"ray", "ray_options", "server"}
)
# The config fields that give stored weights their meaning.
ARCHITECTURE = frozenset(
    {"hidden", "activation", "layer_norm", "normalise_observations", "normalise_rewards"}
    | {"cell", "memory_size", "ensemble", "episodic"}
)


def seed_folder(run: PathLike, seed: int) -> Path:
    return Path(run, f"seed-{seed}")


def settings_file(run: PathLike, kind: str = "run") -> Path:
    """`kind`, here and below, is what the folder holds: a "run" or a "sweep"."""
    return Path(run, f"{kind}.json")


def read_settings(run: PathLike, kind: str = "run") -> dict[str, Any]:
    path = settings_file(run, kind)
    if not path.is_file():
        raise FileNotFoundError(f"{run} is not a {kind}: it has no {path.name}")
    try:
        settings = json.loads(path.read_bytes())
        if settings["format"] <= FORMAT:
            known = {key: settings[key] for key in (*IDENTITY, "steps", "init")}
            return known | {key: settings.get(key, x) for key, x in IN_LOCK_STEP.items()}
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {error!r}") from error
    raise ValueError(f"{path} has format {settings['format']}, which needs a newer jaxrl-assist")


def find_policies(path: PathLike, seed: int | None = None) -> list[Path]:
    """The policy files of a run's seeds (or of `seed` alone), of one seed's folder or an export."""
    path = pretrained.find(Path(path)) or Path(path)
    if path.is_file() or (path / POLICY).is_file():
        if seed is not None and path != seed_folder(path.parent, seed):
            raise ValueError(f"{path} is a single policy, so it has no seed {seed} to choose")
        return [path if path.is_file() else path / POLICY]
    seeds = read_settings(path)["seeds"]
    if seed is not None and seed not in seeds:
        raise ValueError(f"{path} has the seeds {seeds[0]} to {seeds[-1]}, not {seed}")
    files = [seed_folder(path, s) / POLICY for s in seeds if seed in (None, s)]
    if missing := [file for file in files if not file.is_file()]:
        raise FileNotFoundError(f"{missing[0]} is missing: that seed has saved no policy")
    return files


def architecture_of(run: PathLike, name: str) -> dict[str, Any]:
    """The config fields that an agent needs in order to start from the weights of `run`."""
    settings = read_settings(run)
    if settings["algorithm"] != name:
        raise ValueError(f"{run} holds a run of {settings['algorithm']}, not of {name}")
    return {field: x for field, x in _config(settings).items() if field in ARCHITECTURE}


def check_destination(run: PathLike, resume: bool, kind: str = "run") -> bool:
    """Raise unless training may write to `run`. Return whether a run is there to resume."""
    if not settings_file(run, kind).exists():
        refuse_existing(run)
        return False
    if not resume:
        raise FileExistsError(f"{run} holds a {kind} already: resume it, or choose another folder")
    return True


@contextlib.contextmanager
def claim(
    run: PathLike, settings: dict[str, Any], resume: bool, kind: str = "run"
) -> Iterator[None]:
    """Hold a new run's folder, or that of a stored run with the same settings, for one writer."""
    settings = json.loads(json_text(settings))
    check_destination(run, resume, kind)
    Path(run).mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(Path(run, LOCK), blocking=False):
            if settings_file(run, kind).exists():
                check_destination(run, resume, kind)  # another process may have got here first
                _check_same(run, read_settings(run, kind), IN_LOCK_STEP | settings)
            with atomic(settings_file(run, kind)) as file:
                file.write(json.dumps({"format": FORMAT} | settings, indent=2).encode() + b"\n")
            yield
    except Timeout:
        raise BlockingIOError(f"another process is training in {run}") from None


def _config(settings: dict[str, Any]) -> dict[str, Any]:
    """The fields of a config. Those that are newer than the run have their defaults."""
    fields = settings["config"]
    if settings["algorithm"] in CONFIGS:
        fields = vars(algorithm(settings["algorithm"])[1]()) | fields
    return json.loads(json_text(fields))


def _check_same(run: PathLike, stored: dict[str, Any], given: dict[str, Any]) -> None:
    def flat(settings: dict[str, Any]) -> dict[str, Any]:
        fields = {key: settings[key] for key in ("algorithm", "env", "seeds", "asynchronous")}
        options = {k: v for k, v in settings["env_options"].items() if k not in PLACEMENT}
        return fields | options | _config(settings)

    old, new = flat(stored), flat(given)
    for key in old | new:
        if old.get(key) != new.get(key):
            raise ValueError(
                f"cannot resume {run}: its {key} is {old.get(key)}, not {new.get(key)}"
            )
