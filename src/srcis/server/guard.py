"""What a request must pass before any of its body is read, and the limits on that body."""

import asyncio
import hmac
import socket
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from srcis.errors import SettingsError

LARGEST_BODY = 256 * 10**6
_BYTES_IN_FLIGHT = 2 * LARGEST_BODY
_IN_FLIGHT = {"predictions": 128, "changes": 4}
_SECONDS_OF_SILENCE = 30
_SHORTEST_TOKEN = 16
_OPEN = frozenset({"/", "/app.js", "/style.css", "/health"})
_POLICY = {
    "content-security-policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


@dataclass(frozen=True)
class Access:
    token: str | None = None
    names: frozenset[str] = frozenset({"localhost"})
    """The host names that it answers to. A hostile page can point its own name at us, but not an IP address."""
    loopback: bool = True

    @classmethod
    def of(cls, address: str, token: str | None, names: Iterable[str]) -> Access:
        loopback = ip_address(address).is_loopback
        if (token is not None or not loopback) and len(token or "") < _SHORTEST_TOKEN:
            need = "A token needs" if loopback else f"Other machines can reach {address}, so it needs a token of"
            raise SettingsError(f"{need} at least {_SHORTEST_TOKEN} characters. Set SRCIS_TOKEN, or pass --token.")
        if token and not (token.isascii() and token.isprintable() and " " not in token):
            raise SettingsError("A token is sent in a header, so it must be of ASCII letters, digits and signs.")
        own = [] if loopback else [socket.gethostname(), f"{socket.gethostname()}.local"]
        return cls(token, frozenset(name.lower() for name in ("localhost", *own, *names)), loopback)

    def check(self, scope: Scope, headers: Headers) -> None:
        host = headers.get("host", "").lower()
        if not self._is_ours(host):
            raise HTTPException(400, "This server does not go by that name. Start it with --allow-host NAME.")
        foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site") and scope["path"] != "/"
        if foreign or headers.get("origin", f"http://{host}").lower() not in (f"http://{host}", f"https://{host}"):
            raise HTTPException(403, "Pages of other sites may not use this server.")
        scheme, _, given = headers.get("authorization", "").partition(" ")
        right = scheme.lower() == "bearer" and hmac.compare_digest(given.encode(), (self.token or "").encode())
        if self.token and not right and scope["path"] not in _OPEN:
            raise HTTPException(
                401, "Send the token, as `Authorization: Bearer TOKEN`.", {"www-authenticate": "Bearer"}
            )

    def _is_ours(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return "@" not in host and (name in self.names or ip_address(name).is_loopback or not self.loopback)
        except ValueError:
            return False


class Guard:
    """ASGI middleware."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access
        self._requests, self._bytes = Counter[str](), 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers, held = Headers(scope=scope), 0
        kind = "predictions" if scope["path"] == "/predict" else "changes" if scope["method"] == "POST" else ""

        def admit(size: int) -> None:
            nonlocal held
            if size > LARGEST_BODY:
                raise HTTPException(413, f"A request may have up to {LARGEST_BODY // 10**6} MB. Send fewer at once.")
            if size > held:
                if self._bytes + size - held > _BYTES_IN_FLIGHT:
                    raise _busy()
                self._bytes, held = self._bytes + size - held, size

        received = 0

        async def limited() -> Message:
            nonlocal received
            try:
                async with asyncio.timeout(_SECONDS_OF_SILENCE):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, "The rest of the request did not come.") from None
            admit(received := received + len(message.get("body", b"")))
            return message

        async def with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_POLICY)
            await send(message)

        self._requests[kind] += 1
        try:
            self._access.check(scope, headers)
            if kind and self._requests[kind] > _IN_FLIGHT[kind]:
                raise _busy()
            admit(int(headers.get("content-length", 0)))
        except HTTPException as refusal:
            await JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)(
                scope, receive, with_policy
            )
        else:
            await self._app(scope, limited, with_policy)
        finally:
            self._requests[kind] -= 1
            self._bytes -= held


def _busy() -> HTTPException:
    return HTTPException(429, "Too many requests are waiting. Try again in a moment.", {"retry-after": "1"})
