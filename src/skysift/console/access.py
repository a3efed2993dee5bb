"""Who may use the console, and which files they may name.

The laptop and the phones each have a random token. It travels after the `#` of an address, so that no log holds it,
and is traded for an HttpOnly cookie. Other web pages are kept out, also on other ports: a request must have our own
`Host`, and our own `Origin`, `Referer` and `Sec-Fetch-Site` where it has them, and a change needs a header that only
our page can send. No inline script, `eval`, framing or other origin is allowed.
"""

import hmac
import os
import secrets
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from skysift.errors import InputError, SkysiftError

# Who may ask the console anything. Every request passes here first.


LOOPBACK = "127.0.0.1"
OWN_HEADER = "x-skysift"  # another page cannot send it without a leave that is never given
ENTRANCE = "/enter"  # shows only the door, so a link from anywhere may lead to it
DOOR = ("/static/door.js", "/static/base.css", "/static/icon.svg")
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
HEADERS = {
    "content-security-policy": POLICY,
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


def is_local(scope: Scope) -> bool:
    """A request is local by the socket that it came in on, never by what it says of itself."""
    return scope["server"][0] == LOOPBACK


class AccessControl:
    """Lets in only a browser that has shown a token, on loopback too, which every account on the laptop can reach.

    The phones' token crosses a network in the clear and grants less, so the laptop has another.
    `door` is the page that trades the token in its address for a cookie.
    """

    def __init__(self, app: ASGIApp, door: bytes) -> None:
        self.app, self.door = app, door
        self._laptop_token, self._phone_token = secrets.token_urlsafe(24), secrets.token_urlsafe(24)

    def link(self, address: str, port: int) -> str:
        """Return the URL that lets a browser in. It never sends what follows the #, so no log gets the token."""
        return f"http://{address}:{port}{ENTRANCE}#token={self._token(address)}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)  # the server speaks no WebSocket, so a handshake comes here as HTTP
        app = _from_elsewhere(request) or self._without_token(request) or self.app
        await app(scope, receive, _with_headers(send, is_local(scope)))

    def _token(self, address: str) -> str:
        return self._laptop_token if address == LOOPBACK else self._phone_token

    def _without_token(self, request: Request) -> Response | None:
        (address, port), path = request.scope["server"][:2], request.scope["path"]
        token, cookie = self._token(address), f"skysift-{port}"  # browsers do not keep ports' cookies apart
        if path == ENTRANCE:
            return Response(self.door, media_type="text/html")
        if (request.method, path) == ("POST", "/api/enter"):
            if not hmac.compare_digest(request.headers[OWN_HEADER].encode(), token.encode()):
                return PlainTextResponse("That token is not this console's.", 401)
            response = Response(status_code=204)
            response.set_cookie(cookie, token, 7 * 86400, httponly=True, samesite="strict")
            return response
        if path in DOOR or hmac.compare_digest(request.cookies.get(cookie, "").encode(), token.encode()):
            return None
        if path == "/":
            return Response(self.door, 401, media_type="text/html")
        return PlainTextResponse("Open the address that skysift view printed, or scan its QR code.", 401)


def _from_elsewhere(request: Request) -> Response | None:
    """Refuse another name for this machine, as in DNS rebinding, and any page but our own, even on another port."""
    address, port = request.scope["server"][:2]
    names = (address, "localhost") if is_local(request.scope) else (address,)
    hosts = {f"{name}:{port}" for name in names} | (set(names) if port == 80 else set())
    headers, host = request.headers, request.headers.get("host", "").lower()
    if host in hosts and (
        request.scope["path"] == ENTRANCE
        or (
            headers.get("origin", f"http://{host}") == f"http://{host}"
            and headers.get("referer", f"http://{host}/").startswith(f"http://{host}/")
            and headers.get("sec-fetch-site", "none") in ("none", "same-origin")
            and (request.method in ("GET", "HEAD") or OWN_HEADER in headers)
        )
    ):
        return None
    return PlainTextResponse(
        "The console answers only its own page. Type its address into the address bar.", 403
    )


def _with_headers(send: Send, local: bool) -> Callable[[Message], Awaitable[None]]:
    # Browsers honour the last only on a secure origin, and complain of it elsewhere.
    wanted = HEADERS | ({"cross-origin-opener-policy": "same-origin"} if local else {})

    async def sending(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            for name, value in wanted.items():
                headers.setdefault(name, value)
        await send(message)

    return sending


# Which files a user may name: any at the laptop, and from a phone only those in a few folders.


class Forbidden(SkysiftError):
    """Only the operator at the laptop may do this."""


class PathPolicy:
    """With no `roots`, not even an empty list, everything is in reach."""

    def __init__(self, roots: Iterable[Path] | None) -> None:
        self.roots = None if roots is None else list(dict.fromkeys(root.resolve() for root in roots))

    def holds(self, path: Path) -> bool:
        # First by its spelling: on Windows, resolving \\host\share would already call that host.
        return self._under_a_root(Path(os.path.normpath(path))) and self._under_a_root(_real(path))

    def path(self, text: str) -> Path:
        """Return the real path. One that is out of reach is refused alike whether or not it exists."""
        if "\0" in text or not (text := text.strip().strip('"')):
            raise InputError("Give the path of a file or a folder.")
        path = Path(os.path.expanduser(text) if self.roots is None else text).absolute()  # noqa: PTH111
        if not self.holds(path):
            raise Forbidden("That is outside the folders that were opened to phones.")
        return _real(path)

    def tree(self, text: str) -> Path:
        """Return a path that is read with what lies in it, or beside it: no link there may lead out of reach."""
        path = self.path(text)
        if self.roots is None:
            return path
        entries, seen = [path] if path.is_dir() else list(path.parent.glob("*")), set[Path]()
        while entries:
            if not self.holds(entry := entries.pop()):
                raise Forbidden(f"{entry.name} is a link out of the folders that were opened to phones.")
            if path.is_dir() and entry.is_dir() and (real := _real(entry)) not in seen:
                seen.add(real)
                entries += real.glob("*")
        return path

    def _under_a_root(self, path: Path) -> bool:
        return self.roots is None or any(path.is_relative_to(root) for root in self.roots)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
