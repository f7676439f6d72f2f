"""The folder of a run: its settings in `run.json`, and a subfolder for each seed."""

import contextlib
import json
import logging
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from jaxrl_assist import pretrained
from jaxrl_assist.algorithms import CONFIGS, algorithm
from jaxrl_assist.environments.families import PLACEMENT
from jaxrl_assist.environments.registry import same_name
from jaxrl_assist.files import PARTIAL, PathLike, atomic, json_value, refuse_existing

log = logging.getLogger(__name__)

FORMAT = 2
POLICY = "policy.npz"
CHECKPOINT = "checkpoint.npz"
METRICS = "metrics.csv"
DIVERGED = "diverged"  # an empty file, in the folder of a seed that reached NaN
LOCK = ".lock"

# The entries of the settings, with their types.
REQUIRED: dict[str, Any] = {
    "algorithm": str,
    "env": str | None,
    "env_options": dict,
    "seeds": list | str,  # a sweep has a range, as text
    "config": dict,
    "steps": int | None,
    "init": str | None,
}
# Entries that hold these values unless the settings say otherwise.
DEFAULTS: dict[str, Any] = {"wrappers": [], "asynchronous": False, "max_lag": None}
# The config fields that give stored weights their meaning.
ARCHITECTURE = frozenset(
    {"hidden", "activation", "layer_norm", "normalise_observations", "normalise_rewards"}
    | {"cell", "memory_size", "ensemble", "episodic"}
)


def seed_folder(run: PathLike, seed: int) -> Path:
    """The folder of one seed's checkpoint, policy and metrics."""
    return Path(run, f"seed-{seed}")


def settings_file(run: PathLike, kind: str = "run") -> Path:
    """The file of a folder's settings. `kind` says if it holds a "run" or a "sweep"."""
    return Path(run, f"{kind}.json")


def read_settings(run: PathLike, kind: str = "run") -> dict[str, Any]:
    """Read the settings of `run`. They have every key of `REQUIRED` and `DEFAULTS`."""
    path = settings_file(run, kind)
    if not path.is_file():
        raise FileNotFoundError(f"{run} is not a {kind}: it has no {path.name}")
    try:
        settings = DEFAULTS | json.loads(path.read_bytes())
        if settings["format"] <= FORMAT:
            for key, wanted in (REQUIRED | {"wrappers": list}).items():
                if not isinstance(settings[key], wanted):
                    raise TypeError(f"its {key} cannot be {settings[key]!r}")
            if kind == "run" and {type(seed) for seed in settings["seeds"]} != {int}:
                raise TypeError(f"its seeds cannot be {settings['seeds']!r}")
            return settings
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: {error!r}") from error
    raise ValueError(f"{path} has format {settings['format']}, which needs a newer jaxrl-assist")


def find_policies(path: PathLike, seed: int | None = None) -> list[Path]:
    """The policy files of a run's seeds (or of `seed` alone), of one seed's folder or an export."""
    path = pretrained.shipped_file(Path(path)) or Path(path)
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


def seed_diverged(file: Path) -> bool:
    """Whether `file` belongs to a seed that reached NaN."""
    return file.with_name(DIVERGED).exists()


def healthy(files: list[Path]) -> list[Path]:
    """Those of `files` whose seeds did not reach NaN; or, with a warning, all if there are none."""
    good = [file for file in files if not seed_diverged(file)]
    if not good:
        log.warning("%s diverged: this is its last state before the NaN", files[0].parent)
    elif len(good) < len(files):
        log.warning(
            "leaving out %d of %d seeds, which diverged", len(files) - len(good), len(files)
        )
    return good or files


def architecture_of(run: PathLike, name: str) -> dict[str, Any]:
    """The config fields that an agent needs in order to start from the weights of `run`."""
    settings = read_settings(run)
    if settings["algorithm"] != name:
        raise ValueError(f"{run} holds a run of {settings['algorithm']}, not of {name}")
    return {field: x for field, x in _config(settings).items() if field in ARCHITECTURE}


def check_destination(run: PathLike, resume: bool, kind: str = "run") -> bool:
    """Raise unless training may write to `run`. Return whether a run is there to resume."""
    settings = settings_file(run, kind)
    if resume and settings.exists():
        return True
    # A process that is killed as it starts leaves its lock and settings, and nothing of value.
    held = (x for x in Path(run).rglob("*") if x.is_symlink() or not x.is_dir())
    if Path(run, LOCK).exists() and all(
        x == settings or x.name == LOCK or x.match(PARTIAL) for x in held
    ):
        return False
    if settings.exists():
        raise FileExistsError(f"{run} holds a {kind} already: resume it, or choose another folder")
    refuse_existing(run)
    return False


@contextlib.contextmanager
def claim(
    run: PathLike,
    settings: dict[str, Any],
    resume: bool,
    has_results: Callable[[], bool],
    kind: str = "run",
) -> Iterator[Callable[[], None]]:
    """Hold a new run's folder, or that of a stored run with the same settings, for one writer.

    Args:
        has_results: asked if the block fails. A new run with no results is deleted, so that the
            corrected command can use its folder.

    Yields:
        A function that stores `settings`. A new run has them already; call it once a stored run
        has proved to fit them.
    """
    run, settings = Path(run), DEFAULTS | json_value(settings)
    check_destination(run, resume, kind)
    made = not run.exists()
    run.mkdir(parents=True, exist_ok=True)
    lock = FileLock(run / LOCK, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise BlockingIOError(f"another process is training in {run}") from None
    is_new = False

    def store() -> None:
        with atomic(settings_file(run, kind)) as file:
            file.write(json.dumps({"format": FORMAT} | settings, indent=2).encode() + b"\n")

    try:
        is_new = not check_destination(run, resume, kind)  # another process may have come first
        if not is_new:
            stored = read_settings(run, kind)
            _check_same(run, stored, settings)
            settings["init"] = stored["init"]
        for partial in run.rglob(PARTIAL):
            partial.unlink()
        if is_new:
            store()
        yield store
    except BaseException:
        if is_new and not has_results():
            _delete(run, kind, made)
        raise
    finally:
        lock.release()


def _delete(run: Path, kind: str, with_folder: bool) -> None:
    for seed in run.glob("seed-*"):
        shutil.rmtree(seed, ignore_errors=True)
    with contextlib.suppress(OSError):
        settings_file(run, kind).unlink(missing_ok=True)
        (run / LOCK).unlink()
        if with_folder:
            run.rmdir()


def _config(settings: dict[str, Any]) -> dict[str, Any]:
    """The fields of a config. Those that are newer than the run have their defaults."""
    fields = settings["config"]
    if settings["algorithm"] in CONFIGS:
        fields = vars(algorithm(settings["algorithm"])[1]()) | fields
    return json_value(fields)


def _check_same(run: PathLike, stored: dict[str, Any], given: dict[str, Any]) -> None:
    def flat(settings: dict[str, Any]) -> dict[str, Any]:
        names = ("algorithm", "env", "wrappers", "seeds", "asynchronous")
        options = {k: v for k, v in settings["env_options"].items() if k not in PLACEMENT}
        fields = {key: settings[key] for key in names} | _config(settings)
        return fields | {f"option {key}": x for key, x in options.items()}

    old, new = flat(stored), flat(given)
    if stored["format"] == 1 and (stored["env"] is None or stored["env_options"].get("server")):
        # That format recorded neither wrappers and what they wrap, nor a server's own options.
        old = new | {key: x for key, x in old.items() if x is not None and key != "wrappers"}
    if old.get("precision") == "auto" and new.get("precision") in ("float32", "mixed"):
        old["precision"] = new["precision"]  # that run did not record which it had
    if same_name(old["env"], new["env"]):
        old["env"] = new["env"]
    for key in old | new:
        if old.get(key) != new.get(key):
            raise ValueError(
                f"cannot resume {run}: its {key} is {old.get(key)}, not {new.get(key)}"
            )
    # A source that has moved since cannot be compared, and is not needed again.
    sources = {Path(x).resolve() for x in (given["init"], stored["init"]) if x and Path(x).exists()}
    if given["init"] and (not stored["init"] or len(sources) > 1):
        origin = stored["init"] or "scratch"
        raise ValueError(f"cannot resume {run} from {given['init']}: it began from {origin}")
