"""Access control of the API, applied to every request before its body is read.

The token is sent in a header and never in a cookie, which prevents cross-site request forgery.
"""

import re
import secrets
from collections.abc import Collection
from http import HTTPStatus

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from starlette.middleware.base import RequestResponseEndpoint

from ryu_app.api.parameters import MAX_BODY_BYTES

LOOPBACK_HOST_PATTERN = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")  # any port, for SSH tunnels
SECURITY_HEADERS = frozendict(
    {
        "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "same-origin",
        "Cache-Control": "no-store",
    }
)


class AuthMiddleware:
    """Checks the host, origin and body size, and requires the bearer `token` except to GET `public_paths`."""

    def __init__(self, token: str, public_paths: Collection[str]) -> None:
        self._expected_authorization = f"Bearer {token}".encode()
        self._public_paths = public_paths

    async def __call__(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        """Reject `request` or pass it to `call_next`, and add the security headers to the response."""
        if rejection := self._check_request(request):
            status, message = rejection
            challenge = {"WWW-Authenticate": "Bearer"} if status == HTTPStatus.UNAUTHORIZED else None
            response: Response = JSONResponse({"detail": message}, status, challenge)
        else:
            response = await call_next(request)
        response.headers.update(SECURITY_HEADERS)
        return response

    def _check_request(self, request: Request) -> tuple[HTTPStatus, str] | None:
        """Return the status and message with which to reject `request`, or None to accept it."""
        headers = request.headers
        host = headers.get("host", "")
        if not LOOPBACK_HOST_PATTERN.fullmatch(host):  # prevents DNS rebinding
            return HTTPStatus.FORBIDDEN, "the Host header must be 127.0.0.1, [::1] or localhost"
        if headers.get("origin") not in (None, f"http://{host}"):
            return HTTPStatus.FORBIDDEN, f"cross-origin requests are forbidden; Origin must be http://{host}"
        if request.method == "GET" and request.scope["path"] in self._public_paths:
            return None
        if not secrets.compare_digest(
            headers.get("authorization", "").encode(), self._expected_authorization
        ):
            return HTTPStatus.UNAUTHORIZED, "send `Authorization: Bearer` with the token in state_dir/token"
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return (
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
                f"a request body needs a Content-Length of at most {MAX_BODY_BYTES} bytes",
            )
        return None
