"""Keeps secrets and home folders out of whatever is stored or shown. It needs only the standard library."""

import base64
import json
import os
import re
from collections.abc import Iterable, Iterator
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
_PASSWORD_WORD = re.compile(r"\w*(passw(or)?d|passphrase)")
# `password_file` and `auth_type` describe a secret without holding one.
_ENDINGS_THAT_DESCRIBE = ("file", "path", "dir", "type", "mode", "name", "env", "sock")
_SWITCH_OR_COUNT = re.compile(r"true|false|yes|no|on|off|none|null|\d{1,3}", re.IGNORECASE)
_RANDOM_RUN = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{16,}")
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
# A short secret may be an ordinary word too, so it is looked for only in what a policy or a server says.
_SHORTEST_IN_PROSE = 4
_SHORTEST_ANYWHERE = 8


def is_secret(name: str, value: str) -> bool:
    """Whether a setting or an environment variable of this name and value must be hidden."""
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    if not words or not value or REDACTED in value:
        return False
    # The shell's PWD is the working folder.
    if name == "PWD" or words[-1] in _ENDINGS_THAT_DESCRIBE:
        return False
    # People choose their own passwords, so even 123 may be one.
    if _PASSWORD_WORD.fullmatch(words[-1]):
        return value.lower() not in ("true", "false")
    if _SWITCH_OR_COUNT.fullmatch(value):
        return False
    if any(_SECRET_WORD.fullmatch(word) for word in words) or _SECRET_NAME.search(" ".join(words)):
        return True
    return words[-1] == "key" and _RANDOM_RUN.search(value) is not None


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

    def hide(self, text: str, shortest: int = _SHORTEST_IN_PROSE) -> str:
        """Hides secrets in a message or a log, whose paths must stay usable.

        A known secret of fewer than `shortest` characters is hidden only where it follows its name.
        """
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
            return _without_homes(self.hide(value, _SHORTEST_ANYWHERE))
        return value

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
        for secret in self._secrets:
            if len(secret) >= shortest and secret in text:
                # A percent escape, such as %3D, ends a word although its last character is a letter or a digit.
                as_a_word = rf"(?:(?<![A-Za-z0-9])|(?<=%[0-9A-F]{{2}})){re.escape(secret)}(?![A-Za-z0-9])"
                text = re.sub(as_a_word, REDACTED, text)
        return text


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
