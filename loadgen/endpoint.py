"""Where someone else's server listens, and how to prove ourselves to it."""

import base64
import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from vlaprof.common.errors import ConnectionLostError, InputError, NotListeningError
from vlaprof.common.privacy import URL_LOGIN

TOKEN_VARIABLE = "VLAPROF_TOKEN"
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
        url = url.strip() if "://" in url else f"{schemes[0]}://{url.strip()}"
        login = URL_LOGIN.search(url)
        try:
            parts = urlsplit(URL_LOGIN.sub("", url))
            host, port = parts.hostname, parts.port
        except ValueError as error:
            raise InputError(f"The URL is not valid: {error}.") from error
        if parts.scheme not in schemes or not host:
            raise InputError(f"This API needs a URL such as {schemes[0]}://127.0.0.1:{default_port}. Check --api.")
        token = os.environ.get(TOKEN_VARIABLE, "").strip()
        if not (token.isascii() and token.isprintable()):
            raise InputError(f"{TOKEN_VARIABLE} holds a character that a header cannot carry.")
        secure = parts.scheme != schemes[0]
        return cls(
            scheme=parts.scheme,
            host=host if secure else _LOOPBACK.get(host, host),
            port=port or (443 if secure else default_port),
            path=parts.path.rstrip("/"),
            query=f"?{parts.query}" if parts.query else "",
            login=unquote(login[1]) + ":" * (":" not in login[1]) if login else None,
            token=token or None,
        )

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"

    def authorization(self, token_scheme: str) -> dict[str, str]:
        if self.token:
            return {"authorization": f"{token_scheme} {self.token}"}
        return {"authorization": f"Basic {base64.b64encode(self.login.encode()).decode()}"} if self.login else {}

    def connect(self, timeout_s: float) -> socket.socket:
        try:
            connection = socket.create_connection((self.host, self.port), timeout_s)
        except ConnectionRefusedError as error:
            raise NotListeningError(f"Nothing listens at {self.origin}. Start the server, or use --launch.") from error
        except (OSError, UnicodeError) as error:
            raise ConnectionLostError(f"Cannot reach {self.origin}: {error}. Check the URL.") from error
        connection.settimeout(None)
        return connection
