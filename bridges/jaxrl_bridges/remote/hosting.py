"""What a server offers, and the workers that it holds for its clients. No HTTP here."""

import asyncio
import dataclasses
import json
import math
import os
import re
from collections.abc import Collection, Mapping
from typing import Any

from jaxrl_bridges.recipe import Recipe
from jaxrl_bridges.remote.wire import FarEnd, Order
from jaxrl_bridges.workers.interface import POLL_SECONDS, Patience, SimulatorError
from jaxrl_bridges.workers.local import ProcessWorker
from jaxrl_bridges.workers.table import anonymous_file

CLOSE_SECONDS = 120.0  # that each simulator may take to close

# What clients may choose, by the start of an environment's id. Other options may name a file, a
# module or another task.
OPEN_OPTIONS = {
    "": ("max_episode_steps",),
    "assistive-gym/": ("fidelity",),
    "opensim/": (
        *("fidelity", "planar", "prosthetic", "action_repeat", "observation", "features"),
        *("reward", "reward_scale", "gait", "gait_weight", "gait_aspect", "gamma"),
    ),
}
ONLY_VALUES = {"gait": (None, "synthetic")}  # any other gait is a file
NEVER_OPEN = re.compile(r"(.*_)?(path|file|filename|dir|directory|folder|module)s?|id|name|task")
# The values of these options are never shown to clients, whatever they look like.
SECRET = re.compile(r".*(token|secret|pass(w|phrase)|credential).*|(.*_)?(key|auth|pin)")
WORD = re.compile(r"[\w-]{1,64}", re.ASCII)


class Refusal(Exception):
    """A request that is turned down, with the HTTP status that says how."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclasses.dataclass(frozen=True)
class Limits:
    """The flags of `jaxrl-assist serve` hold the defaults."""

    body_bytes: int
    simulators: int  # of one client address
    workers: int  # processes, of all clients together
    idle_seconds: float  # without a request, after which a worker is ended

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            if not 0 < value < math.inf:
                raise ValueError(f"the limit on {name} must be positive and finite, got {value}")
        if self.idle_seconds < 2:
            raise ValueError("idle_seconds must be at least 2: a client looks in once a second")


class Menu:
    """The Gymnasium ids `names`, built with `fixed`. Clients may set `opened` besides the usual."""

    def __init__(
        self, names: Collection[str], fixed: Mapping[str, Any], opened: Collection[str] = ()
    ) -> None:
        if closed := [name for name in opened if NEVER_OPEN.fullmatch(name)]:
            raise ValueError(f"clients cannot be let choose {closed[0]}: set it on the server")
        if both := [name for name in opened if name in fixed]:
            raise ValueError(f"{both[0]} cannot be both fixed on the server and open to clients")
        self._recipes = {name: Recipe.of(name, dict(fixed)) for name in names}
        # What clients are told of `fixed`: values that are safe to show, and the other names.
        shown = {key: value for key, value in fixed.items() if _can_be_shown(key, value)}
        self.public: dict[str, Any] = json.loads(json.dumps(shown))
        self.private = sorted(set(fixed) - set(shown) - {"path"})  # any checkout is the same task
        self.options: dict[str, list[str]] = {}
        for name in names:
            usual = [x for start, xs in OPEN_OPTIONS.items() if name.startswith(start) for x in xs]
            # `eval` counts on choosing these.
            if taken := [x for x in usual if x in fixed and x not in ONLY_VALUES]:
                raise ValueError(f"{taken[0]} is for each client to choose")
            self.options[name] = sorted({*usual, *opened} - set(fixed))

    def recipe(self, name: Any, options: Any) -> Recipe:
        """A client's choice. Its words are only ever looked up here."""
        if not isinstance(name, str) or name not in self._recipes:
            raise Refusal(404, f"this server offers only {', '.join(self._recipes)}")
        if not isinstance(options, dict):
            raise ValueError("options must be a JSON object")
        # A resumed run asks for the server's own values, which it has recorded.
        options = {key: x for key, x in options.items() if (key, x) not in self.public.items()}
        for key, value in options.items():
            if key in self.public:
                raise Refusal(403, f"this server fixes {key} at {self.public[key]!r}")
            if key not in (allowed := self.options[name]):
                raise Refusal(403, f"clients may set {', '.join(allowed)}, but not {key[:64]!r}")
            if key in ONLY_VALUES and value not in ONLY_VALUES[key]:
                raise Refusal(403, f"clients may set {key} only to {ONLY_VALUES[key][-1]!r}")
            if not _plain(value):
                raise Refusal(403, f"{key} must be a finite number, true, false, null or one word")
        own = self._recipes[name]
        return Recipe(own.source, own.options | options)


def _can_be_shown(key: str, value: Any) -> bool:
    """Whether an option is neither a path nor a secret, by its name and by its value."""
    if NEVER_OPEN.fullmatch(key.lower()) or SECRET.fullmatch(key.lower()):
        return False
    if isinstance(value, dict):
        return all(isinstance(k, str) and _can_be_shown(k, x) for k, x in value.items())
    if isinstance(value, list | tuple):
        return all(_can_be_shown(key, x) for x in value)
    return _plain(value) and not (isinstance(value, str) and os.path.exists(value))


def _plain(value: Any) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    return bool(WORD.fullmatch(value)) if type(value) is str else isinstance(value, int | None)


class Guest:
    """One client's worker process, on the event loop. It remembers its last message's outcome."""

    def __init__(self, client: str, recipe: Recipe) -> None:
        self.client, self.recipe, self.simulators = client, recipe, 1
        self._loop = asyncio.get_running_loop()
        self.outcome: asyncio.Future[bytes | SimulatorError] = self._loop.create_future()
        self.outcome.set_result(b"")
        self.idle = 0  # seconds; ticks are counted so that suspending the server ends nobody
        self._number, self._message = 0, b""
        self._table = anonymous_file()
        try:
            self._far, self._worker = FarEnd(self._table), ProcessWorker(recipe, self._table)
        except BaseException:
            os.close(self._table)
            raise
        self.pid = self._worker.pid

    def obey(self, number: int, message: bytes, room: int) -> None:
        """Begin message `number`, unless it is the last one again. `room` is in simulators."""
        if number == self._number > 0 and message == self._message:
            return
        if number != self._number + 1 or not self.outcome.done():
            raise Refusal(409, f"repeat message {self._number}, or after its answer send the next")
        if isinstance(self.outcome.result(), SimulatorError):
            raise Refusal(409, "this worker has failed: start another")
        order = self._far.check(message)
        if order.simulators > self.simulators + room:
            raise Refusal(429, f"this client has room for only {room} more simulators")
        self._worker.send(self._far.begin(order))
        self._number, self._message, self.simulators = number, message, order.simulators
        self.outcome = self._loop.create_future()
        self._loop.add_reader(self._worker.descriptor, self._collect, order)

    async def end(self) -> None:
        """Let the worker close its simulators, and then end it."""
        if busy := self._loop.remove_reader(self._worker.descriptor):
            self.outcome.set_result(SimulatorError("the worker has been ended"))
        self._worker.disconnect(Patience.of([self._message] if busy else [], CLOSE_SECONDS))
        try:
            while self._worker.is_closing():
                await asyncio.sleep(POLL_SECONDS)
        finally:
            self._worker.kill()
            os.close(self._table)

    def _collect(self, order: Order) -> None:
        self._loop.remove_reader(self._worker.descriptor)
        try:
            self.outcome.set_result(self._far.answer(order, self._worker.receive()))
        except SimulatorError as error:
            self.outcome.set_result(error)


class Guests:
    """All the workers of a server, by the names that their clients gave them."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._guests: dict[str, Guest] = {}
        self._ending: dict[str, asyncio.Task[None]] = {}  # these still count against the limits
        self._held: dict[str, int] = {}  # simulators, by client

    def admit(self, name: str, client: str, recipe: Recipe) -> Guest:
        if name not in self._guests:
            if len(self._guests) >= self._limits.workers:
                raise Refusal(429, f"this server runs at most {self._limits.workers} workers")
            if self._room(client) < 1:
                raise Refusal(429, f"a client may hold {self._limits.simulators} simulators")
            self._guests[name] = Guest(client, recipe)
            self._held[client] = self._held.get(client, 0) + 1
        if (guest := self.find(name)).recipe != recipe:
            raise Refusal(409, "a worker of that name holds another environment")
        return guest

    def find(self, name: str) -> Guest:
        if (guest := self._guests.get(name)) is None or name in self._ending:
            raise Refusal(410, "no such worker: it was idle too long, or the server has restarted")
        guest.idle = 0
        return guest

    def order(self, name: str, number: int, message: bytes) -> Guest:
        before = (guest := self.find(name)).simulators
        guest.obey(number, message, self._room(guest.client))
        self._held[guest.client] += guest.simulators - before
        return guest

    def dismiss(self, name: str) -> asyncio.Task[None] | None:
        """Begin to end a worker. Returns the task that does so, or None if it is gone."""
        if name in self._guests and name not in self._ending:
            self._ending[name] = asyncio.create_task(self._end(name))
        return self._ending.get(name)

    async def _end(self, name: str) -> None:
        try:
            await self._guests[name].end()
        finally:
            guest, _ = self._guests.pop(name), self._ending.pop(name)
            self._held[guest.client] -= guest.simulators
            if not self._held[guest.client]:
                del self._held[guest.client]

    async def watch(self) -> None:
        """End idle workers; once cancelled, end them all."""
        try:
            while True:
                await asyncio.sleep(1.0)
                for name, guest in list(self._guests.items()):
                    guest.idle += 1
                    if guest.idle > self._limits.idle_seconds:
                        self.dismiss(name)
        finally:
            for name in list(self._guests):
                self.dismiss(name)
            await asyncio.gather(*self._ending.values())

    def _room(self, client: str) -> int:
        return self._limits.simulators - self._held.get(client, 0)
