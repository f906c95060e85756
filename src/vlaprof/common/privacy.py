"""Keeps secrets and home folders out of whatever is stored or shown. It needs only the standard library."""

import base64
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

REDACTED = "[redacted]"
URL_LOGIN = re.compile(
    r"(?:(?<=://)|(?<![^\s=])(?=\w+:(?!//)\S*@(?:[\w.-]+:\d+|[\w-]+\.[a-z]{2}|\d+\.\d+\.\d+\.\d+)))"
    r"([^\s/:@]*:\S*|[^\s/@]+)@(?=[\w\[*])"
)
"""A password may hold any character, so this runs to the last @. Without a scheme, a host must follow it."""

_SECRET_WORD = re.compile(r"\w*(passw(or)?d|passphrase|secrets?|apikey)|pwd|credentials?|cookie|authorization")
_SERVICES = r"hf|hub|api|access|auth|bearer|refresh|github|gitlab|wandb|slack|openai|aws"
# `unnorm_key`, `eos_token`, `token_budget` and `two_pass` are ordinary settings.
_SECRET_NAME = re.compile(
    rf"({_SERVICES}) ?tokens?\b|\b({_SERVICES}|private|license|ssh|signing|encryption|app|client) ?key\b"
    r"|(^|(?<!\beos)(?<!\bbos)(?<!\bpad)(?<!\bend)(?<!\bstop)(?<!\bstart)(?<!\bmask)(?<!\bcls)(?<!\bsep)(?<!\bunk)"
    r"(?<!\bimage)(?<!\baction)(?<!\bper) )token$|(?<!\bforward )(?<!\bbackward )\b(pass|pat|auth)$"
)
_ABOUT_A_SECRET = ("file", "path", "dir", "type", "mode", "name", "env", "sock")
_FLAG = re.compile(r"|true|false|yes|no|on|off|none|null|\d{1,3}", re.IGNORECASE)
_RANDOM_RUN = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{16,}")
_NAMED_VALUE = re.compile(
    r"""(?<![\w.-])(?=(?P<name>[\w.-]{1,80})(?:["']?\s?[=:]\s?|(?P<space> ))"""
    r"""(?:"(?P<double>[^"\n]*)"|'(?P<single>[^'\n]*)'|(?:Basic |Bearer |Api-Key |Token )?(?P<bare>[^\s"',;&)}]+)))"""
)
_KNOWN_TOKEN = re.compile(
    r"\b(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-)[\w-]{30,}|(?<=Bearer )(?=[A-Za-z]*[\d._-])[\w.~+/=-]{8,}"
)
_URL_QUERY = re.compile(r"(://[^\s?]+\?)[^\s'\")]+")
_ANY_HOME = re.compile(
    r"(?<![\w.~-])(?:(?i:[a-z]:[\\/]+Users[\\/]+)(?:[^\\/'\"\n]+(?=[\\/])|[^\\/\s'\"]+)"
    r"|(?:/mnt/[a-z]|/var|/export|/nfs)?/(?:home|Users)/[^/\s'\"]+)"
)
# A short secret may be an ordinary word too, so it is looked for only in what a policy or a server says.
_SHORTEST_IN_PROSE, _SHORTEST_ANYWHERE = 4, 8


def is_secret(name: str, value: str) -> bool:
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    if not words or words[-1] in _ABOUT_A_SECRET or name == "PWD" or _FLAG.fullmatch(value) or REDACTED in value:
        return False
    is_named = any(map(_SECRET_WORD.fullmatch, words)) or _SECRET_NAME.search(" ".join(words))
    return bool(is_named or (words[-1] == "key" and _RANDOM_RUN.search(value)))


class Redactor:
    """It knows the secrets in the environment, and in the settings that it is given."""

    def __init__(self, options: Mapping[str, str] | None = None, texts: Iterable[str] = ()) -> None:
        self._options = {key: value for key, value in (options or {}).items() if is_secret(key, value)}
        found = {*self._options.values(), *(value for key, value in os.environ.items() if is_secret(key, value))}
        self._logins: list[str] = []
        for text in (*(options or {}).values(), *texts):
            found |= {text[start:end] for start, end in _secret_spans(text)}
            found |= {value for query in _URL_QUERY.finditer(text) for value in re.findall(r"=([^&]{8,})", query[0])}
            self._logins += URL_LOGIN.findall(text)
            for login in map(unquote, URL_LOGIN.findall(text)):
                found |= {login.partition(":")[2] or login, base64.b64encode(login.encode(errors="replace")).decode()}
        # As a server or an exception may quote them.
        forms = (
            str,
            lambda text: repr(text)[1:-1],
            lambda text: json.dumps(text)[1:-1],
            _percent_encoded,
            lambda text: _percent_encoded(text).replace("%2F", "/"),
        )
        self._known = sorted({form(secret.strip()) for secret in found for form in forms}, key=len, reverse=True)

    def hide(self, text: str, shortest: int = _SHORTEST_IN_PROSE) -> str:
        """For a message or a log, whose paths must stay usable."""
        for key, value in self._options.items():
            text = text.replace(f"{key}={value}", f"{key}={REDACTED}")
        text = _URL_QUERY.sub(rf"\1{REDACTED}", URL_LOGIN.sub("", text))
        for login in (each for each in self._logins if ":" in each):
            text = text.replace(f"{login}@", "")
        for secret in (each for each in self._known if len(each) >= shortest and each in text):
            text = re.sub(
                rf"(?:(?<![A-Za-z0-9])|(?<=%[0-9A-F]{{2}})){re.escape(secret)}(?![A-Za-z0-9])", REDACTED, text
            )
        for start, end in reversed(list(_secret_spans(text))):
            text = text[:start] + REDACTED + text[end:]
        return _KNOWN_TOKEN.sub(REDACTED, text)

    def publish(self, value: Any) -> Any:
        """Text, or maps and lists of it, without home folders as well."""
        if isinstance(value, dict):
            return {
                _without_homes(key): REDACTED if isinstance(item, str) and is_secret(key, item) else self.publish(item)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self.publish(item) for item in value]
        return _without_homes(self.hide(value, _SHORTEST_ANYWHERE)) if isinstance(value, str) else value


def _percent_encoded(text: str) -> str:
    return quote(text, safe="", errors="replace")


def _secret_spans(text: str) -> Iterator[tuple[int, int]]:
    """Where the values of `name=value`, `name: value` and `--name value` are, if the name marks them as secret."""
    end = 0
    for match in _NAMED_VALUE.finditer(text):
        name, group = match["name"], next(key for key in ("double", "single", "bare") if match[key] is not None)
        is_pair = not match["space"] or name.startswith("--")
        # A language model's "next token: cup".
        is_pair &= not (name == "token" and match[group].isalpha() and text[match.end("name")] == ":")
        if is_pair and match.start() >= end and is_secret(name, match[group]):
            yield match.span(group)
            end = match.end(group)


def _without_homes(text: str) -> str:
    # A name in another encoding reaches us with halves of characters, which UTF-8 cannot carry.
    text = text.encode(errors="replace").decode()
    for home in {str(Path.home()), os.path.realpath(Path.home())} - {"/"}:
        text = re.sub(rf"(?<![\w.~-]){re.escape(home)}(?![\w-])", "~", text)
    return _ANY_HOME.sub("~user", text)
