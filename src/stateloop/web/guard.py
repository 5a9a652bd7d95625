"""Everything that keeps strangers and other sites out. Every request passes through here first."""

import secrets
from urllib.parse import urlencode

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY_BYTES = 1_000_000
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guard:
    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        self._app = app
        self._token = token
        self._hosts = (f"127.0.0.1:{port}", f"localhost:{port}")
        self._cookie = f"stateloop-{port}"  # Cookies ignore ports, and two inspectors may be open.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        elif scope["type"] == "http":
            await (self._answer(Request(scope)) or self._app)(scope, receive, send_guarded)

    def _knows(self, token: str) -> bool:
        return secrets.compare_digest(token.encode(errors="replace"), self._token.encode())

    def _answer(self, request: Request) -> Response | None:
        """The response for a request that is to go no further."""
        host = request.headers.get("host")
        reads = request.method in ("GET", "HEAD")
        if host not in self._hosts:
            return PlainTextResponse("The inspector answers only at the address that it printed.", 403)
        own = f"http://{host}"
        if request.headers.get("origin", own if reads else None) != own:
            return PlainTextResponse("That request came from another site.", 403)
        if reads and self._knows(request.query_params.get("token", "")):
            rest = urlencode([item for item in request.query_params.multi_items() if item[0] != "token"])
            response = RedirectResponse(f"{own}{request.url.path}{'?' if rest else ''}{rest}", 303)
            response.set_cookie(self._cookie, self._token, httponly=True, samesite="strict")
            return response
        if not self._knows(request.cookies.get(self._cookie, "")):
            return PlainTextResponse("Open the link that `stateloop ui` printed; it holds the token.", 403)
        length = request.headers.get("content-length", "")
        if not reads and not (length.isdecimal() and int(length) <= MAX_BODY_BYTES):
            return PlainTextResponse(f"A form may hold at most {MAX_BODY_BYTES:,} bytes.", 413)
        return None
