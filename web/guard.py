"""Who may ask and how much, and the headers that keep users' text from becoming code."""

import hmac
import ipaddress
from urllib.parse import quote, unquote

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from profdb.web.replies import json_reply

LARGEST_BODY_BYTES = 1 << 20
_COOKIE = "profdb_token"
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


class Guard:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        answer, body = self._refusal(Request(scope)), b""
        while answer is None:
            part = await receive()
            body += part.get("body", b"")
            if len(body) > LARGEST_BODY_BYTES:
                answer = _refuse(413, f"A request may hold {LARGEST_BODY_BYTES} bytes.")
            elif not part.get("more_body"):
                break
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        await (answer or self._app)(scope, replay, send_with_headers)

    def _refusal(self, request: Request) -> Response | None:
        if self._token is None:
            # Another site can point its own name at 127.0.0.1, and its scripts could then read every answer.
            host = request.headers.get("host", "")
            name = host.rpartition(":")[0] if ":" in host.rpartition("]")[2] else host
            return None if is_loopback(name) else _refuse(400, "The Host header must name this machine, as localhost.")
        if self._is_token(request.query_params.get("token", "")):
            query = request.url.remove_query_params("token").query
            reply = RedirectResponse(f"/{quote(request.url.path.lstrip('/'))}{'?' * bool(query)}{query}")
            reply.set_cookie(_COOKIE, quote(self._token), httponly=True, samesite="lax")
            return reply
        given = (
            request.headers.get("authorization", "").removeprefix("Bearer "),
            unquote(request.cookies.get(_COOKIE, "")),
        )
        if any(map(self._is_token, given)):
            return None
        return _refuse(401, "Send the token as `Authorization: Bearer TOKEN`, or open /?token=TOKEN once.")

    def _is_token(self, given: str) -> bool:
        return hmac.compare_digest(given.encode(errors="replace"), (self._token or "").encode())


def _refuse(status: int, message: str) -> Response:
    return json_reply({"error": "Refused", "message": message}, status)
