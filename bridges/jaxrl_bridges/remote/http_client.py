"""Workers on `jaxrl-assist serve` servers. Redirects and proxy settings are not followed."""

import contextlib
import http.client
import json
import logging
import secrets
import threading
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from jaxrl_bridges.recipe import Source
from jaxrl_bridges.remote.http_protocol import BYTES, HOLD_SECONDS, JSON, ROOT, WORKING, read_token
from jaxrl_bridges.remote.link import linked_workers
from jaxrl_bridges.remote.wire import MAX_TABLE_BYTES
from jaxrl_bridges.workers.interface import GracePeriod, SimulatorError, Transport

log = logging.getLogger(__name__)

SILENCE_SECONDS = HOLD_SECONDS + 9  # after which a reply counts as dropped
PAUSE_SECONDS = 0.2  # between tries
SCHEMES: dict[str, type[http.client.HTTPConnection]] = {
    "http": http.client.HTTPConnection,
    "https": http.client.HTTPSConnection,
}
GATEWAY_ERRORS = (502, 503, 504)  # what a proxy says while the server is away


def http_transport(
    urls: Sequence[str], name: Source, options: dict[str, Any], table: int, timeout: float
) -> Transport:
    """Workers on servers, shared among them in proportion to their cores.

    Args:
        urls: of the servers.
        name: a Gymnasium id that they offer.
        options: for the simulators.
        table: the descriptor of the pool's table.
        timeout: seconds for which a server that cannot be reached is tried again.

    Returns:
        The transport, with no worker started yet.
    """
    if "token" in options or "token_file" in options:
        raise ValueError(
            "options are stored with a run: put the token in JAXRL_ASSIST_TOKEN, "
            "or its file's name in JAXRL_ASSIST_TOKEN_FILE"
        )
    if not urls:
        raise ValueError("server must name at least one URL")
    try:
        choice = json.dumps({"env": name, "options": options}, allow_nan=False).encode()
    except (TypeError, ValueError):
        raise ValueError("a server takes an environment's name, and plain options") from None
    token = read_token()
    offers = {url: _offer(url, token) for url in urls}
    turns = sorted(
        (core / offer["cores"], url)
        for url, offer in offers.items()
        for core in range(offer["cores"])
    )

    def link(index: int, stopped: threading.Event) -> _ServerLink:
        url = turns[index % len(turns)][1]
        idle = offers[url]["limits"]["idle_seconds"]
        return _ServerLink(_Connection(url, token), choice, timeout, idle, stopped)

    return Transport(linked_workers(table, link), len(turns), _fixed_options(offers) | options)


def _fixed_options(offers: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """The options that the servers set on every simulator, on which they must agree."""
    fixed = {url: (x.get("options", {}), x.get("private_options", [])) for url, x in offers.items()}
    first, (public, private) = next(iter(fixed.items()))
    for url, theirs in fixed.items():
        if theirs != fixed[first]:
            raise ValueError(
                f"the servers build different simulators: {first} sets {_listed(*fixed[first])}, "
                f"and {url} sets {_listed(*theirs)}"
            )
    if private:
        log.warning(
            "%s keeps the value of %s to itself, so no run records it: give it to `eval` too",
            first,
            ", ".join(private),
        )
    return public


def _listed(public: dict[str, Any], private: list[str]) -> str:
    return ", ".join([f"{key}={value!r}" for key, value in public.items()] + private) or "nothing"


class _Connection:
    def __init__(self, url: str, token: str | None) -> None:
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            if not parts.hostname or "@" in parts.netloc or parts.query or parts.fragment:
                raise ValueError
            kind = SCHEMES[parts.scheme]
            self._http = kind(
                parts.hostname, parts.port or kind.default_port, timeout=SILENCE_SECONDS
            )
        except (KeyError, ValueError, http.client.InvalidURL):
            # It is not quoted, as it may hold a password.
            raise ValueError("server must be http[s]://HOST:PORT, with no user or query") from None
        self.url, self._root = url, parts.path.rstrip("/") + ROOT
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def request(
        self, method: str, path: str, body: bytes | None = None, kind: str = JSON
    ) -> tuple[int, bytes]:
        """The status and the body. Raises ConnectionError where trying again may help."""
        try:
            headers = self._headers | {"Content-Type": kind}
            self._http.request(method, self._root + path, body, headers)
            with self._http.getresponse() as response:
                if (response.length or 0) > MAX_TABLE_BYTES:
                    raise http.client.HTTPException("the reply is too long")
                # Only a read with no limit notices that a reply was cut short.
                answer = response.read(None if response.length else MAX_TABLE_BYTES)
            if response.status in GATEWAY_ERRORS:
                raise http.client.HTTPException(f"status {response.status}")
        except (OSError, http.client.HTTPException) as error:
            self.close()
            raise ConnectionError(f"cannot reach {self.url}: {error}") from None
        return response.status, answer

    def refusal(self, status: int, answer: bytes) -> SimulatorError:
        try:
            said = json.loads(answer)
            return SimulatorError(f"{self.url} says: {said['error']}", str(said.get("trace", "")))
        except (ValueError, TypeError, KeyError):
            return SimulatorError(f"{self.url} gave status {status}: is it `jaxrl-assist serve`?")

    def close(self) -> None:
        self._http.close()


def _offer(url: str, token: str | None) -> dict[str, Any]:
    with contextlib.closing(_Connection(url, token)) as connection:
        status, answer = connection.request("GET", "")
    with contextlib.suppress(ValueError, TypeError, KeyError):
        offer = json.loads(answer)
        if offer["cores"] in range(1, 1 << 16) and offer["limits"]["idle_seconds"] > 0:
            return offer
    kind = PermissionError if status in (401, 403) else ConnectionError
    raise kind(str(connection.refusal(status, answer)))


class _ServerLink:
    """The `Link` to one worker on a server.

    Every request is safe to repeat: the client names the worker, and numbers its messages.
    """

    def __init__(
        self,
        connection: _Connection,
        choice: bytes,
        timeout: float,
        idle_seconds: float,
        stopped: threading.Event,
    ) -> None:
        self._connection, self._choice, self._stopped = connection, choice, stopped
        self._timeout, self._idle_seconds = timeout, idle_seconds
        self._path, self._sent = f"/workers/{secrets.token_hex(16)}", 0
        self._heard = time.monotonic()

    def open(self) -> int:
        return json.loads(self._retry("PUT", self._path, self._choice, JSON))["pid"]

    def call(self, message: bytes) -> bytes:
        self._sent += 1
        return self._retry("POST", f"{self._path}/{self._sent}", message, BYTES)

    def idle(self) -> None:
        """Keep the server from ending the worker during a long compilation or update."""
        if time.monotonic() - self._heard > self._idle_seconds / 4:
            with contextlib.suppress(ConnectionError):
                self._connection.request("GET", self._path)
                self._heard = time.monotonic()

    def close(self, grace: GracePeriod) -> None:
        self._connection.close()  # the server may have dropped it, and there is no second try
        with contextlib.suppress(ConnectionError), contextlib.closing(self._connection):
            while self._connection.request("DELETE", self._path)[0] == WORKING:
                pass  # the server holds each request for a while, and has its own time limit

    def _retry(self, method: str, path: str, body: bytes, kind: str) -> bytes:
        tries, since = 0, 0.0
        while not self._stopped.is_set():
            try:
                status, answer = self._connection.request(method, path, body, kind)
            except ConnectionError as error:
                tries, since = tries + 1, since if tries else time.monotonic()
                if tries == 2:  # the first may only have met a connection that had been closed
                    log.warning("%s; trying again", error)
                if tries > 2 and time.monotonic() - since > self._timeout:
                    raise SimulatorError(str(error)) from None
                self._stopped.wait(PAUSE_SECONDS * (tries > 1))
                continue
            tries, self._heard = 0, time.monotonic()
            if status == 200:
                return answer
            if status != WORKING:
                raise self._connection.refusal(status, answer)
        raise SimulatorError("it was stopped")
