"""Tells a secret from an ordinary setting, by its name and its value. It needs only the standard library."""

import re

REDACTED = "[redacted]"

_SERVICES = r"hf|hub|api|access|auth|bearer|refresh|github|gitlab|wandb|slack|openai|aws"
_PASSWORD_WORD = re.compile(r"\w*(passw(or)?d|passphrase|passcode)")
_SECRET_WORD = r"\b(\w*(passw(or)?d|passphrase|passcode|secrets?|apikey)|pwd|credentials?|cookie|authorization)\b"
_SERVICE_SECRET = (
    rf"({_SERVICES}) ?tokens?\b|\b({_SERVICES}|private|license|ssh|signing|encryption|app|client) ?key\b"
    r"|(^|\b(db|user|admin|login|root|proxy|ssh|ftp|smtp|mqtt|redis|wifi) )(pass|pw)$"
)
_PLAIN_NAME = re.compile(f"{_SECRET_WORD}|{_SERVICE_SECRET}")
_PLAIN_ENDING = re.compile(f"({_SECRET_WORD}|{_SERVICE_SECRET}|^token)$")
# `unnorm_key`, `eos_token`, `token_budget` and `two_pass` are ordinary settings.
_LIKELY_NAME = re.compile(
    r"(^|(?<!\beos)(?<!\bbos)(?<!\bpad)(?<!\bend)(?<!\bstop)(?<!\bstart)(?<!\bmask)(?<!\bcls)(?<!\bsep)(?<!\bunk)"
    r"(?<!\bimage)(?<!\baction)(?<!\bper) )token$|(?<!\bforward )(?<!\bbackward )\b(pass|pat|auth)$"
)
# `password_file` and `auth_type` describe a secret without holding one.
_ENDINGS_THAT_DESCRIBE = ("file", "path", "dir", "type", "mode", "name", "env", "sock")
# With one of these in its name, a number is a count or an index, as in `max_new_token` and `num_pass`.
_COUNTING_WORDS = frozenset((
    "max", "maximum", "min", "minimum", "n", "nb", "num", "number", "count", "total", "limit", "budget", "per",
    "len", "length", "size", "timeout", "ttl", "first", "last", "warmup", "chunk", "context", "prompt",
    "input", "output", "text", "img", "vision", "visual", "video", "state", "latent", "special",
))  # fmt: skip
_SWITCHING_WORDS = frozenset(("use", "no", "has", "is", "skip", "ask", "enable", "disable", "require", "allow"))
_SWITCH = re.compile(r"true|false|yes|no|on|off|none|null", re.IGNORECASE)
_RANDOM_RUN = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{16,}")
_FEWEST_DIGITS_OF_A_PIN = 4
_MOST_DIGITS_OF_A_COUNT = 7


def is_secret(name: str, value: str) -> bool:
    """Whether a setting or an environment variable of this name and value must be hidden."""
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    if not words or not value or REDACTED in value:
        return False
    # The shell's PWD is the working folder.
    if name == "PWD" or words[-1] in _ENDINGS_THAT_DESCRIBE:
        return False
    if value in ("0", "1") and _SWITCHING_WORDS.intersection(words):
        return False
    # People choose their own passwords, so even `no` may be one.
    if _PASSWORD_WORD.fullmatch(words[-1]):
        return value.lower() not in ("true", "false")
    if _SWITCH.fullmatch(value):
        return False
    phrase = " ".join(words)
    if value.isdecimal():
        if len(value) <= _MOST_DIGITS_OF_A_COUNT and _counts(words):
            return False
        if len(value) < _FEWEST_DIGITS_OF_A_PIN:
            return _PLAIN_ENDING.search(phrase) is not None
    if _PLAIN_NAME.search(phrase) or _LIKELY_NAME.search(phrase):
        return True
    return words[-1] == "key" and _RANDOM_RUN.search(value) is not None


def _counts(words: list[str]) -> bool:
    # In `eval_api_key`, the last words are the ones that say what the value is.
    names_one_secret = _PLAIN_ENDING.search(" ".join(words)) and not words[-1].endswith("tokens")
    return not names_one_secret and not _COUNTING_WORDS.isdisjoint(words)
