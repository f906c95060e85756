"""Where someone else's server listens, and how to authenticate to it."""

import base64
import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from vlaprof.common.errors import ConnectionLostError, InputError, NotListeningError
from vlaprof.common.messages import message
from vlaprof.common.privacy import URL_LOGIN

TOKEN_VARIABLE = "VLAPROF_TOKEN"
_SECURE_PORT = 443
# Servers print the address that they bind, and `localhost` may try IPv6 first.
_LOOPBACK = {"localhost": "127.0.0.1", "0.0.0.0": "127.0.0.1", "*": "127.0.0.1", "::": "::1"}


@dataclass(frozen=True)
class Endpoint:
    scheme: str
    host: str
    port: int
    path: str = ""
    query: str = field(default="", repr=False)
    login: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)

    @classmethod
    def parse(cls, url: str, schemes: Sequence[str], default_port: int) -> "Endpoint":
        """`schemes` are the API's plain one and, if it has one, its secure one."""
        plain_scheme = schemes[0]
        url = url.strip()
        if "://" not in url:
            url = f"{plain_scheme}://{url}"
        try:
            parts = urlsplit(URL_LOGIN.sub("", url))
            host = parts.hostname
            port = parts.port
        except ValueError as error:
            raise InputError(f"The URL is not valid: {error}.") from error
        if parts.scheme not in schemes or not host:
            example = f"{plain_scheme}://127.0.0.1:{default_port}"
            raise InputError(message("This API needs a URL such as {example}. Check {--api}.", example=example))
        if parts.scheme == plain_scheme:
            host = _LOOPBACK.get(host, host)
            port = port or default_port
        else:
            # The host stays as it was typed, because the certificate must match it.
            port = port or _SECURE_PORT
        return cls(
            scheme=parts.scheme,
            host=host,
            port=port,
            path=parts.path.rstrip("/"),
            query=f"?{parts.query}" if parts.query else "",
            login=_login_in(url),
            token=_token_in_environment(),
        )

    @property
    def origin(self) -> str:
        is_ipv6 = ":" in self.host
        host = f"[{self.host}]" if is_ipv6 else self.host
        return f"{self.scheme}://{host}:{self.port}"

    def authorization(self, token_scheme: str) -> dict[str, str]:
        """The HTTP header that carries the token or the login, if there is either."""
        if self.token:
            return {"authorization": f"{token_scheme} {self.token}"}
        if self.login:
            return {"authorization": f"Basic {base64.b64encode(self.login.encode()).decode()}"}
        return {}

    def connect(self, timeout_s: float) -> socket.socket:
        try:
            connection = socket.create_connection((self.host, self.port), timeout_s)
        except ConnectionRefusedError as error:
            raise NotListeningError(
                message("Nothing listens at {origin}. Start the server, or use {--launch}.", origin=self.origin)
            ) from error
        except (OSError, UnicodeError) as error:
            raise ConnectionLostError(f"Cannot reach {self.origin}: {error}. Check the URL.") from error
        connection.settimeout(None)
        return connection


def _login_in(url: str) -> str | None:
    """The URL's login as `user:password`, where the password may be empty."""
    match = URL_LOGIN.search(url)
    if match is None:
        return None
    login = unquote(match[1])
    if ":" not in match[1]:
        login += ":"
    return login


def _token_in_environment() -> str | None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not (token.isascii() and token.isprintable()):
        raise InputError(f"{TOKEN_VARIABLE} holds a character that a header cannot carry.")
    return token or None
