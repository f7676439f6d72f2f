"""A sweep's runs as Ray tasks. Ray places them, and repeats those whose worker dies."""

import dataclasses
import functools
import json
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxrl_assist.environments.registry import find
from jaxrl_assist.files import json_text
from jaxrl_assist.sweeps.job import Job
from jaxrl_assist.sweeps.progress import FinishedRuns, RecordScores
from jaxrl_assist.sweeps.space import Columns, by_shape
from jaxrl_assist.sweeps.tabular import MAX_BLOCK
from jaxrl_bridges.remote.ray_session import cluster_cores, connect

MAX_SUBMITTED = 1000  # tasks at once, which bounds the memory of a large sweep
TABULAR_TASKS = 4  # for each core; a deep run is a task by itself


def run_on_ray(
    job: Job, runs: Columns, record: RecordScores, address: bool | str, options: Mapping[str, Any]
) -> None:
    """Do `Job.run` as Ray tasks. `options` are Ray's own for a task, such as `num_cpus`."""
    own_workers = not (job.options.get("server") or job.options.get("ray"))
    if job.budget and own_workers and isinstance(job.env, str) and find(job.env).family.bridged:
        # A task's simulators keep to the cores that it has reserved.
        workers = {"workers": max(math.ceil(options.get("num_cpus", 1)), 1)}
        job = dataclasses.replace(job, options=workers | job.options)
    # A task sees only its own run's config, and the others may need a field that it does not.
    text = dataclasses.replace(job, chosen=()).to_json()
    groups = [indices for _, indices, _ in by_shape(job.config, runs)]
    ray = connect(address)
    share = math.ceil(len(runs["seed"]) / (TABULAR_TASKS * cluster_cores(ray)))
    size = 1 if job.budget else min(share, MAX_BLOCK)
    task = ray.remote(**{"num_cpus": 1, **options})(run_task)
    submitted: dict[Any, np.ndarray] = {}

    def collect(most: int) -> None:
        while len(submitted) > most:
            for done in ray.wait(list(submitted), timeout=1.0)[0]:
                record(submitted.pop(done), ray.get(done))

    try:
        for group in groups:
            for start in range(0, len(group), size):
                indices = group[start : start + size]
                columns = json_text({name: column[indices] for name, column in runs.items()})
                submitted[task.remote(text, columns, bool(options.get("num_gpus")))] = indices
                collect(MAX_SUBMITTED - 1)
        collect(0)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
    except ray.exceptions.RayError as error:
        raise ChildProcessError(f"Ray lost a task for good ({type(error).__name__})") from error
    finally:
        for unwanted in submitted:
            ray.cancel(unwanted, force=True)


def run_task(job: str, columns: str, gpu: bool) -> Columns:
    """The body of a Ray task: do the runs in `columns` and return their scores. Both are JSON."""
    if not gpu:
        jax.config.update("jax_platforms", "cpu")  # or every task would claim the machine's GPU
    runs = {
        name: np.fromiter((tuple(x) if isinstance(x, list) else x for x in values), object)
        for name, values in json.loads(columns).items()
    }
    runs["seed"] = runs["seed"].astype(np.int32)
    finished = FinishedRuns(len(runs["seed"]))
    _job(job).run(runs, finished.add)
    return finished.scores()


# A worker's tasks share one job, which keeps what it has compiled.
_job = functools.lru_cache(maxsize=1)(Job.from_json)
