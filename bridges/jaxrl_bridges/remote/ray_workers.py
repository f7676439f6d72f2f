"""Workers as Ray actors. Ray places them, and restarts those that end."""

import contextlib
import logging
import os
import threading
import traceback
from collections.abc import Mapping
from typing import Any

from jaxrl_bridges.extras import require
from jaxrl_bridges.recipe import Recipe
from jaxrl_bridges.remote.link import linked_workers
from jaxrl_bridges.remote.ray_session import cluster_cores, connect
from jaxrl_bridges.remote.wire import WorkerEnd
from jaxrl_bridges.workers.interface import GracePeriod, SimulatorError, Transport
from jaxrl_bridges.workers.simulators import Simulators
from jaxrl_bridges.workers.table import anonymous_file

log = logging.getLogger(__name__)

WAIT_SECONDS = 0.5  # between two looks at whether the pool still wants an answer
# Ray would report every step as a task event.
DEFAULTS = {"scheduling_strategy": "SPREAD", "enable_task_events": False}
FIXED = {"max_restarts": -1, "max_task_retries": 0}  # a step must never be repeated


class SimulatorActor:
    """Calls take and return bytes; a failure is a pair of its message and its traceback."""

    def __init__(self) -> None:
        self._simulators: Simulators | None = None

    def begin(self, recipe: str) -> int:
        if self._simulators:
            os._exit(1)  # it has failed: Ray starts a fresh process, and calls this again there
        table = anonymous_file()
        cancelled = require("ray", "ray").get_runtime_context().is_canceled
        self._simulators = Simulators(Recipe.from_json(recipe), table, cancelled)
        self._worker_end = WorkerEnd(table)
        return os.getpid()

    def execute(self, message: bytes) -> bytes | tuple[str, str]:
        if self._simulators is None:
            return "Ray has restarted it", ""
        try:
            checked = self._worker_end.check(message)
            return self._worker_end.answer(
                checked, self._simulators.execute(self._worker_end.begin(checked))
            )
        except Exception as error:
            return f"{type(error).__name__}: {error}", traceback.format_exc()

    def ping(self) -> None:
        """Returns once the calls before it have."""

    def close_next(self) -> bool:
        return self._simulators is not None and self._simulators.close_next()


def ray_transport(
    address: bool | str, options: Mapping[str, Any], recipe: Recipe, table: int
) -> Transport:
    """Workers as actors.

    Args:
        address: as `connect` takes it.
        options: Ray's own for an actor, such as `num_cpus` or `resources`.
        recipe: builds a simulator. It must be plain JSON.
        table: the descriptor of the pool's table.

    Returns:
        The transport, with no actor started yet.
    """
    paths = {k: os.fspath(x) for k, x in recipe.options.items() if isinstance(x, os.PathLike)}
    if (text := Recipe(recipe.source, recipe.options | paths).to_json()) is None:
        raise ValueError(
            "Ray needs an environment that is registered in a module, with options that are "
            "plain JSON: nothing is sent as a pickle"
        )
    if taken := sorted(FIXED.keys() & options):
        raise ValueError(f"ray_options cannot set {taken[0]}: the pool handles failures itself")
    ray = connect(address)
    try:
        kind = ray.remote(**{**DEFAULTS, **options, **FIXED})(SimulatorActor)
    except TypeError as error:
        raise ValueError(f"Ray refuses the ray_options: {error}") from None
    actors: dict[int, Any] = {}

    def link(index: int, stopped: threading.Event) -> _ActorLink:
        if index not in actors:
            actors[index] = kind.remote()
        return _ActorLink(ray, actors[index], text, stopped)

    def finish() -> None:
        while actors and ray.is_initialized():
            with contextlib.suppress(ValueError, ray.exceptions.RayError):  # of an earlier Ray
                ray.kill(actors.popitem()[1])

    return Transport(linked_workers(table, link), cluster_cores(ray), recipe.options, close=finish)


class _ActorLink:
    def __init__(self, ray: Any, actor: Any, recipe: str, stopped: threading.Event) -> None:
        self._ray, self._actor, self._recipe, self._stopped = ray, actor, recipe, stopped

    def open(self) -> int:
        return self._result(self._actor.begin.options(max_task_retries=-1), self._recipe)

    def call(self, message: bytes) -> bytes:
        answer = self._result(self._actor.execute, message)
        if isinstance(answer, tuple):
            raise SimulatorError(*answer)
        return answer

    def idle(self) -> None:
        """Ray ends the actors of a process that is gone."""

    def close(self, grace: GracePeriod) -> None:
        errors, actor = self._ray.exceptions, self._actor
        with contextlib.suppress(ValueError, SimulatorError, errors.RayError):
            if grace.to_close:
                with contextlib.suppress(errors.GetTimeoutError):
                    self._ray.get(self._submit(actor.ping), timeout=grace.to_finish)
                    timeout = min(grace.to_close, 1e6)  # Ray cannot take infinity
                    while self._ray.get(self._submit(actor.close_next), timeout=timeout):
                        pass
                    return
                log.warning("a worker did not close its simulators in time, and is killed")
            if self._ray.is_initialized():
                self._ray.kill(actor, no_restart=False)

    def _submit(self, method: Any, *arguments: bytes | str) -> Any:
        # A call would otherwise start a new Ray, with Ray's own defaults.
        if not self._ray.is_initialized():
            raise SimulatorError("Ray has been shut down")
        return method.remote(*arguments)

    def _result(self, method: Any, argument: bytes | str) -> Any:
        errors = self._ray.exceptions
        try:
            result = self._submit(method, argument)
            while self._ray.is_initialized():
                with contextlib.suppress(errors.GetTimeoutError):
                    return self._ray.get(result, timeout=WAIT_SECONDS)
                # Not sooner: a call that is cancelled on its way holds up the actor's later ones.
                if self._stopped.is_set():
                    self._ray.cancel(result)  # so that it starts no further reset
                    break
        except errors.RayError as error:
            raise SimulatorError(f"Ray lost it ({type(error).__name__})", str(error)) from None
        raise SimulatorError("it was stopped")
