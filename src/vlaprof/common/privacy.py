"""Keeps secrets and home folders out of whatever is stored or shown. It needs only the standard library."""

import base64
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from vlaprof.common.secret_names import REDACTED as REDACTED
from vlaprof.common.secret_names import is_secret as is_secret

URL_LOGIN = re.compile(
    r"(?:(?<=://)|(?<![^\s=])(?=\w+:(?!//)\S*@(?:[\w.-]+:\d+|[\w-]+\.[a-z]{2}|\d+\.\d+\.\d+\.\d+)))"
    r"([^\s/:@]*:\S*|[^\s/@]+)@(?=[\w\[*])"
)
"""A password may hold any character, so this runs to the last @. Without a scheme, a host must follow it."""

_NAMED_VALUE = re.compile(
    r"""(?<![\w.-])(?=(?P<name>[\w.-]{1,80})(?:["']?\s?[=:]\s?|(?P<space> ))"""
    r"""(?:"(?P<double>[^"\n]*)"|'(?P<single>[^'\n]*)'|(?:Basic |Bearer |Api-Key |Token )?(?P<bare>[^\s"',;&)}]+)))"""
)
_KNOWN_TOKEN = re.compile(
    r"\b(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-)[\w-]{30,}|(?<=Bearer )(?=[A-Za-z]*[\d._-])[\w.~+/=-]{8,}"
)
_LONG_QUERY_VALUE = re.compile(r"=([^&]{8,})")
_URL_QUERY = re.compile(r"(://[^\s?]+\?)[^\s'\")]+")
_ANY_HOME = re.compile(
    r"(?<![\w.~-])(?:(?i:[a-z]:[\\/]+Users[\\/]+)(?:[^\\/'\"\n]+(?=[\\/])|[^\\/\s'\"]+)"
    r"|(?:/mnt/[a-z]|/var|/export|/nfs)?/(?:home|Users)/[^/\s'\"]+)"
)
# These end a word, although their last character is a letter or a digit: %3D, a quoted \n, and a terminal's colour.
_AFTER_AN_ESCAPE = r"(?<=%[0-9A-F]{2})|(?<=\\[nrt])|(?<=[\[;]\dm)|(?<=[\[;]\d\dm)"
_SHORTEST_UNLIKELY_BY_CHANCE = 4
# A short secret may be one of our own words or figures too, so it is looked for only in what is quoted.
_SHORTEST_ANYWHERE = 8


class Quoted(str):
    """Text that is wholly a policy's or a server's, with none of our own words or figures in it."""


class Redactor:
    """Hides the secrets of the environment and of the given settings, and any text that looks like a secret."""

    def __init__(self, options: Iterable[tuple[str, str]] = (), texts: Iterable[str] = ()) -> None:
        """`options` are pairs of a name and a value. A name may come twice, as it does for the two sides of `ab`.

        `texts` are other settings that may hold a secret somewhere inside, such as a URL or a command line.
        """
        options = list(options)
        secret_options = [(name, value) for name, value in options if is_secret(name, value)]
        secrets = {value for _, value in secret_options}
        secrets.update(value for name, value in os.environ.items() if is_secret(name, value))

        self._logins: list[str] = []
        option_values = [value for _, value in options]
        for text in [*option_values, *texts]:
            secrets.update(_secrets_inside(text))
            self._logins.extend(login for login in URL_LOGIN.findall(text) if ":" in login)

        self._secrets = _spellings_longest_first(secrets)
        self._assignment = _assignment_pattern(secret_options)

    def hide(self, text: str, shortest: int = _SHORTEST_ANYWHERE) -> str:
        """Hides secrets in a message or a log, whose paths must stay usable.

        A known secret of fewer than `shortest` characters is hidden only where it follows its name, or in
        text that is `Quoted`.
        """
        if isinstance(text, Quoted):
            shortest = 1
        if self._assignment is not None:
            text = self._assignment.sub(rf"\g<prefix>{REDACTED}", text)
        text = self._hide_url_parts(text)
        text = self._hide_known_secrets(text, shortest)
        for start, end in reversed(list(_secret_spans(text))):
            text = text[:start] + REDACTED + text[end:]
        return _KNOWN_TOKEN.sub(REDACTED, text)

    def publish(self, value: Any) -> Any:
        """Hides secrets, and home folders as well, in a text or in maps and lists of texts."""
        if isinstance(value, dict):
            return {_without_homes(key): self._publish_entry(key, item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.publish(item) for item in value]
        if isinstance(value, str):
            return _without_homes(self.hide(value))
        return value

    def hide_in_reported(self, value: Any) -> Any:
        """Hides secrets of any length in values that a policy or a server reported, in keys and as numbers too."""
        if isinstance(value, dict):
            return {self.hide(Quoted(key)): self._hide_reported_entry(key, item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.hide_in_reported(item) for item in value]
        if isinstance(value, str):
            return self.hide(Quoted(value))
        if _is_number(value) and any(_is_the_number(secret, value) for secret in self._secrets):
            return REDACTED
        return value

    def _hide_reported_entry(self, name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [self._hide_reported_entry(name, item) for item in value]
        if (isinstance(value, str) or _is_number(value)) and is_secret(name, str(value)):
            return REDACTED
        return self.hide_in_reported(value)

    def _publish_entry(self, name: str, value: Any) -> Any:
        if isinstance(value, str) and is_secret(name, value):
            return REDACTED
        return self.publish(value)

    def _hide_url_parts(self, text: str) -> str:
        text = URL_LOGIN.sub("", text)
        text = _URL_QUERY.sub(rf"\1{REDACTED}", text)
        for login in self._logins:
            text = text.replace(f"{login}@", "")
        return text

    def _hide_known_secrets(self, text: str, shortest: int) -> str:
        patterns = [_pattern_of(secret) for secret in self._secrets if len(secret) >= shortest and secret in text]
        if not patterns:
            return text
        # The mark is matched first, or a secret such as `a` or `[` would be found inside it.
        return re.sub("|".join([re.escape(REDACTED), *patterns]), REDACTED, text)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_the_number(secret: str, number: float) -> bool:
    try:
        return float(secret) == float(number)
    except (ValueError, OverflowError):
        return False


def _pattern_of(secret: str) -> str:
    """Matches the secret, except as a part of a longer word or number, where it would be there by chance."""
    literal = re.escape(secret)
    is_short = len(secret) < _SHORTEST_UNLIKELY_BY_CHANCE
    if secret.isdecimal():
        neighbour = "[A-Za-z0-9]" if is_short else "[0-9]"
        return rf"(?:(?<!{neighbour})(?<!\d\.)|{_AFTER_AN_ESCAPE}){literal}(?!{neighbour}|\.\d*[1-9])"
    if secret.isalpha() or (is_short and secret.isalnum()):
        neighbour = "[A-Za-z0-9]" if is_short else "[A-Za-z]"
        return rf"(?:(?<!{neighbour})|{_AFTER_AN_ESCAPE}){literal}(?!{neighbour})"
    return literal


def _assignment_pattern(secret_options: list[tuple[str, str]]) -> re.Pattern[str] | None:
    """Matches `name=value` for the known secrets, whose end a general pattern cannot find if they hold a space."""
    values = _spellings_longest_first(value for _, value in secret_options)
    if not values:
        return None
    any_name = "|".join(re.escape(name.strip()) for name, _ in secret_options)
    any_value = "|".join(re.escape(value) for value in values)
    # A known value may be only the start of an unknown one.
    rest_of_word = r"""[^\s"',;&)}]*"""
    return re.compile(rf"(?P<prefix>(?:{any_name})\s*=\s*)(?:{any_value}){rest_of_word}")


def _spellings_longest_first(secrets: Iterable[str]) -> list[str]:
    """The longest comes first because one secret may be a part of another."""
    spellings: set[str] = set()
    for secret in secrets:
        spellings.update(_spellings(secret.strip()))
    spellings.discard("")
    return sorted(spellings, key=len, reverse=True)


def _spellings(secret: str) -> set[str]:
    """The secret as it is, and as Python, JSON, a shell or a URL would quote it."""
    percent_encoded = quote(secret, safe="", errors="replace")
    return {
        secret,
        repr(secret)[1:-1],
        json.dumps(secret)[1:-1],
        repr(secret.encode(errors="replace"))[2:-1],
        secret.replace("'", "'\"'\"'"),
        percent_encoded,
        percent_encoded.replace("%2F", "/"),
    }


def _secrets_inside(text: str) -> set[str]:
    """The named secrets in a text, and the long query values and the passwords of its URLs."""
    secrets = {text[start:end] for start, end in _secret_spans(text)}
    for query in _URL_QUERY.finditer(text):
        secrets.update(_LONG_QUERY_VALUE.findall(query[0]))
    for quoted_login in URL_LOGIN.findall(text):
        login = unquote(quoted_login)
        _, _, password = login.partition(":")
        # A login without a password is a token.
        secrets.add(password or login)
        # HTTP's Basic authentication sends the login in this form.
        secrets.add(base64.b64encode(login.encode(errors="replace")).decode())
    return secrets


def _secret_spans(text: str) -> Iterator[tuple[int, int]]:
    """Where the values of `name=value`, `name: value` and `--name value` are, if the name marks them as secret."""
    previous_end = 0
    for match in _NAMED_VALUE.finditer(text):
        if match.start() < previous_end:
            continue
        start, end = _value_span(match)
        value = text[start:end]
        if _is_assignment(match, value) and is_secret(match["name"], value):
            yield start, end
            previous_end = end


def _value_span(match: re.Match[str]) -> tuple[int, int]:
    if match["double"] is not None:
        return match.span("double")
    if match["single"] is not None:
        return match.span("single")
    return match.span("bare")


def _is_assignment(match: re.Match[str], value: str) -> bool:
    if match["space"]:
        return match["name"].startswith("--")
    # A language model may print "next token: cup".
    separator = match.string[match.end("name")]
    return not (match["name"] == "token" and separator == ":" and value.isalpha())


def _without_homes(text: str) -> str:
    # A name in another encoding reaches us with halves of characters, which UTF-8 cannot carry.
    text = text.encode(errors="replace").decode()
    own_homes = {str(Path.home()), os.path.realpath(Path.home())} - {"/"}
    for home in own_homes:
        text = re.sub(rf"(?<![\w.~-]){re.escape(home)}(?![\w-])", "~", text)
    return _ANY_HOME.sub("~user", text)
