"""Keeps idle and slow connections from locking clients out of the server.

Uvicorn has no time limit on a request's headers, and at its limit on connections it turns the new
ones away. Here the oldest are dropped instead, and those of clients are counted apart.
"""

import asyncio
from typing import Any

from uvicorn.protocols.http.auto import AutoHTTPProtocol

HEADER_SECONDS = 10.0  # for a new connection to send a request that is authorised
MAX_UNAUTHORISED = 1024  # the most connections that have not yet sent one

Peer = tuple[str, int]


class Connections:
    """A server's open connections.

    Args:
        authorised: the most to keep of those that have sent an authorised request.
        unauthorised: the most to keep of the others.
    """

    def __init__(self, authorised: int, unauthorised: int) -> None:
        self._most_authorised, self._most_unauthorised = authorised, unauthorised
        # Both are in the order in which they would be dropped.
        self._authorised: dict[Peer, asyncio.Transport] = {}
        self._unauthorised: dict[Peer, asyncio.Transport] = {}

    def authorise(self, peer: Peer) -> None:
        """Note that the connection from `peer` has just sent an authorised request."""
        if transport := self._forget(peer):
            _keep(self._authorised, self._most_authorised, peer, transport)

    def protocol(self) -> type[asyncio.Protocol]:
        """Uvicorn's own protocol class, with each connection recorded here."""
        connections = self

        class RecordedProtocol(AutoHTTPProtocol):  # type: ignore[misc, valid-type]
            def connection_made(self, transport: Any) -> None:
                super().connection_made(transport)
                self._header_timer = connections._add(self.client, transport)

            def connection_lost(self, error: Exception | None) -> None:
                self._header_timer.cancel()
                connections._forget(self.client)
                super().connection_lost(error)

        return RecordedProtocol

    def _add(self, peer: Peer, transport: asyncio.Transport) -> asyncio.TimerHandle:
        def expire() -> None:
            if peer not in self._authorised:
                transport.abort()

        _keep(self._unauthorised, self._most_unauthorised, peer, transport)
        return asyncio.get_running_loop().call_later(HEADER_SECONDS, expire)

    def _forget(self, peer: Peer) -> asyncio.Transport | None:
        return self._authorised.pop(peer, None) or self._unauthorised.pop(peer, None)


def _keep(
    kept: dict[Peer, asyncio.Transport], most: int, peer: Peer, new: asyncio.Transport
) -> None:
    kept[peer] = new
    if len(kept) > most:
        kept.pop(next(iter(kept))).abort()
