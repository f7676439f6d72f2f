"""The simulator server: a Starlette application under Uvicorn. It imports no JAX."""

import asyncio
import contextlib
import dataclasses
import hashlib
import hmac
import ipaddress
import re
import resource
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from jaxrl_algorithms.resources import cores
from jaxrl_bridges.remote.catalogue import Catalogue
from jaxrl_bridges.remote.connections import MAX_UNAUTHORISED, Connections
from jaxrl_bridges.remote.hosting import HostedWorkers, Limits
from jaxrl_bridges.remote.http_protocol import (
    BYTES,
    HOLD_SECONDS,
    JSON,
    ROOT,
    TOKEN,
    WORKING,
    Refusal,
)
from jaxrl_bridges.remote.wire import json_object
from jaxrl_bridges.workers.interface import SimulatorError

BODY_SECONDS = 30.0  # for a body to arrive
DESCRIPTORS = 8  # file descriptors for one worker and its connection, with some to spare
WORKER_NAME = re.compile("[0-9a-f]{32}")

Handler = Callable[[Request], Awaitable[Response]]


def listen(host: str, port: int, token: str | None) -> socket.socket:
    """Open the server's socket.

    Args:
        host: the address to listen on. Without a `token` it must be loopback.
        port: 0 takes a free one.
        token: the secret that clients must send, or None.

    Returns:
        The listening socket, for `serve`.
    """
    if token is None and not _is_loopback(host):
        raise ValueError(f"serving on {host!r} needs a token: set {TOKEN}, or give --token-file")
    if not 0 <= port < 2**16:
        raise ValueError(f"the port must be from 0 to 65535, got {port}")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server(
        ("127.0.0.1" if host == "localhost" else host, port), family=family
    )
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener


def serve(listener: socket.socket, catalogue: Catalogue, limits: Limits, token: str | None) -> None:
    """Answer requests until SIGINT or SIGTERM, and then close every simulator.

    Args:
        listener: from `listen`.
        catalogue: what clients may ask for.
        limits: how much they may ask for.
        token: the secret that they must send, or None.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        wanted = max(soft, 4 * MAX_UNAUTHORISED + DESCRIPTORS * limits.workers)
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (min(wanted, hard) if hard > 0 else wanted, hard)
        )
    # These get a quarter of the descriptors, and about as many again while being accepted.
    unauthorised = min(MAX_UNAUTHORISED, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4)
    connections = Connections(2 * limits.workers + 64, unauthorised)
    config = uvicorn.Config(
        _Service(catalogue, limits, token, connections).application(),
        http=connections.protocol(),
        loop="asyncio",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        date_header=False,
        proxy_headers=False,  # or a client could choose the address that it is counted under
        backlog=unauthorised // 4,  # so that a burst drops no client before its request is read
        timeout_keep_alive=round(limits.idle_seconds),
        timeout_graceful_shutdown=round(2 * HOLD_SECONDS),
    )
    uvicorn.Server(config).run([listener])


class _Service:
    def __init__(
        self, catalogue: Catalogue, limits: Limits, token: str | None, connections: Connections
    ) -> None:
        self._catalogue, self._limits, self._workers = catalogue, limits, HostedWorkers(limits)
        self._connections = connections
        self._secret = token and _digest(f"Bearer {token}")

    def application(self) -> Starlette:
        worker = ROOT + "/workers/{name}"
        routes = [
            (worker + "/{number}", "POST", self._execute),
            (worker, "PUT", self._start),
            (worker, "GET", self._keep),
            (worker, "DELETE", self._end),
            (ROOT, "GET", self._offer),
        ]
        return Starlette(
            routes=[Route(path, self._guarded(f), methods=[method]) for path, method, f in routes],
            exception_handlers={HTTPException: _no_route},
            lifespan=self._lifespan,
        )

    @contextlib.asynccontextmanager
    async def _lifespan(self, _: Starlette) -> AsyncIterator[None]:
        watcher = asyncio.create_task(self._workers.watch())
        yield
        watcher.cancel()
        await asyncio.wait([watcher])

    def _guarded(self, handler: Handler) -> Handler:
        async def guarded(request: Request) -> Response:
            try:
                self._check_caller(request)
                self._connections.authorise(request.scope["client"])
                return await handler(request)
            except Refusal as error:
                return _error(error.status, str(error))
            except ValueError as error:
                return _error(400, str(error))
            except OSError as error:
                return _error(500, f"the server cannot hold this worker: {error}")

        return guarded

    def _check_caller(self, request: Request) -> None:
        headers = request.headers
        if self._secret:
            if not hmac.compare_digest(_digest(headers.get("authorization", "")), self._secret):
                raise Refusal(401, f"the token is wrong or missing: set {TOKEN}")
        # A page can point its own name at 127.0.0.1, but cannot change the name in this header.
        elif not _is_loopback(urlsplit("//" + headers.get("host", "")).hostname or ""):
            raise Refusal(403, "a server with no token answers only to a loopback name")
        if "origin" in headers:
            raise Refusal(403, "web pages may not use this server")

    async def _body(self, request: Request, kind: str) -> bytes:
        # Neither type is one that a page may send to another origin unasked.
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != kind:
            raise Refusal(415, f"the content type must be {kind}")
        limit, body = self._limits.body_bytes, bytearray()
        too_long = Refusal(413, f"a body may hold {limit:,} bytes")
        if int(request.headers.get("content-length", 0)) > limit:
            raise too_long
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > limit:
                        raise too_long
        except (TimeoutError, ClientDisconnect):
            raise Refusal(408, f"the body did not arrive in {BODY_SECONDS:.0f} s") from None
        return bytes(body)

    async def _offer(self, request: Request) -> Response:
        return JSONResponse(
            {
                "environments": self._catalogue.options,
                "options": self._catalogue.public,
                "private_options": self._catalogue.private,
                "cores": cores(),
                "limits": dataclasses.asdict(self._limits),
            }
        )

    async def _start(self, request: Request) -> Response:
        if not WORKER_NAME.fullmatch(name := request.path_params["name"]):
            raise ValueError("a worker's name is 32 random hexadecimal digits, in lower case")
        choice = json_object(await self._body(request, JSON), "env", "options")
        recipe = self._catalogue.recipe(choice["env"], choice["options"])
        client = request.client.host if request.client else ""
        return JSONResponse({"pid": self._workers.start(name, client, recipe).pid})

    async def _execute(self, request: Request) -> Response:
        name, number = request.path_params["name"], request.path_params["number"]
        if not re.fullmatch("[0-9]{1,18}", number):
            raise ValueError("messages are numbered 1, 2, 3, ...")
        message = await self._body(request, BYTES)
        worker = self._workers.find(name)
        worker.execute(int(number), message, self._workers.room)
        try:
            # A request that is dropped or repeated only ever waits: the work goes on without it.
            async with asyncio.timeout(HOLD_SECONDS):
                outcome = await asyncio.shield(worker.outcome)
        except TimeoutError:
            return Response(status_code=WORKING)
        if isinstance(outcome, SimulatorError):
            return _error(500, str(outcome), trace=outcome.trace)
        return Response(outcome, media_type=BYTES)

    async def _keep(self, request: Request) -> Response:
        return JSONResponse({"pid": self._workers.find(request.path_params["name"]).pid})

    async def _end(self, request: Request) -> Response:
        if ending := self._workers.end(request.path_params["name"]):
            await asyncio.wait([ending], timeout=HOLD_SECONDS)
            if not ending.done():
                return Response(status_code=WORKING)
        return JSONResponse({})


async def _no_route(request: Request, error: Any) -> Response:
    return _error(error.status_code, f"no such request in the protocol at {ROOT}")


def _error(status: int, message: str, **more: str) -> Response:
    # JSON can carry half a surrogate pair, which a message may quote and UTF-8 cannot hold.
    said = {k: x.encode(errors="replace").decode() for k, x in ({"error": message} | more).items()}
    return JSONResponse(said, status, {"WWW-Authenticate": "Bearer"} if status == 401 else None)


def _digest(text: str) -> bytes:
    """Digests have one length, so comparing them does not give the token's away."""
    return hashlib.sha256(text.encode()).digest()


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
