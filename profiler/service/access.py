"""Who may talk to the service, and how much they may send."""

import base64
import ipaddress
import secrets
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vlaprof.profiler.service.rendering import refusal

TOKEN_VARIABLE = "VLAPROF_SERVICE_TOKEN"
MAX_UPLOAD_BYTES = 32 * 2**20
MAX_BODY_BYTES = 64 * 2**10
_UPLOAD_PATHS = ("/api/records", "/upload")
_PAGE_POLICY = (
    "default-src 'self'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; frame-ancestors 'none'"
)


def is_loopback(host: str) -> bool:
    if host == "localhost":
        return True
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@dataclass(frozen=True)
class Access:
    token: str | None = None
    host_names: Collection[str] | None = ()
    """Those accepted besides loopback. None accepts any, for a service that has a token and an open address."""

    def refusal_of(self, scope: Scope) -> Response | None:
        """None if the request may be served."""
        headers = Headers(scope=scope)
        path = scope["path"]
        if not self._is_our_host(headers.get("host", "")):
            return refusal(path, 403, "The Host header is not this service's. Its operator can pass --allow-host.")
        if _comes_from_another_site(headers, scope["method"]):
            return refusal(path, 403, "Requests from other sites' pages are not served.")
        if path != "/healthz" and not self._is_authorised(headers):
            return _ask_for_the_token(path, headers)
        if "transfer-encoding" in headers:
            return refusal(path, 411, "A request needs a Content-Length.")
        limit_bytes = MAX_UPLOAD_BYTES if path in _UPLOAD_PATHS else MAX_BODY_BYTES
        if int(headers.get("content-length", 0)) > limit_bytes:
            return refusal(path, 413, f"The limit for this request is {limit_bytes:,} bytes.")
        return None

    def _is_authorised(self, headers: Headers) -> bool:
        if not self.token:
            return True
        return secrets.compare_digest(_offered_token(headers), self.token.encode())

    def _is_our_host(self, host: str) -> bool:
        """Another site can point its own name at our address, and the browser then takes us for that site."""
        if self.host_names is None:
            return True
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        return is_loopback(name) or name in self.host_names


def _ask_for_the_token(path: str, headers: Headers) -> Response:
    cause = "Send the token as a Bearer token, or in a browser as the password, with any user name."
    if "authorization" in headers:
        cause = f"That is not the service's token. {cause}"
    response = refusal(path, 401, cause)
    response.headers["www-authenticate"] = 'Basic realm="vlaprof"'
    return response


def _comes_from_another_site(headers: Headers, method: str) -> bool:
    if "origin" in headers:
        _, _, origin_host = headers["origin"].partition("://")
        return origin_host != headers.get("host")
    follows_a_link = method == "GET" and headers.get("sec-fetch-dest") == "document"
    return headers.get("sec-fetch-site") in ("cross-site", "same-site") and not follows_a_link


def _offered_token(headers: Headers) -> bytes:
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return credentials.encode("latin-1")
    try:
        _, _, password = base64.b64decode(credentials).partition(b":")
    except ValueError:
        return b""
    return password


class AccessMiddleware:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers["x-content-type-options"] = "nosniff"
                headers["content-security-policy"] = _PAGE_POLICY
            await send(message)

        refused = self._access.refusal_of(scope) if scope["type"] == "http" else None
        if refused is None:
            await self._app(scope, receive, send_with_policy)
        else:
            await refused(scope, receive, send_with_policy)
