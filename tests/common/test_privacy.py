import shlex
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import pytest

import vlaprof
from vlaprof.common.privacy import REDACTED, Redactor, is_secret


@pytest.mark.parametrize(
    "name",
    [
        "dbPassword",
        "wandbToken",
        "hf_token_2",
        "GITHUB_PAT",
        "PGPASSWORD",
        "OPENAI_API_KEY",
        "apiKey",
        "HFTOKEN",
        "aws_secret_access_key",
        "hf_token_prod",
        "token",
        "db.pass",
        "options.authToken",
    ],
)
def test_names_of_secrets(name):
    assert is_secret(name, "hunter2")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, "observation.images") for name in ("key", "image_key", "tokenizer", "eos_token", "patch", "author")),
        *(("unnorm_key", "libero_10_no_noops"), ("max_tokens", "2048"), ("token_budget", "2048")),
        *(("two_pass", "true"), ("use_auth", "false"), ("password_file", "a.txt"), ("forward_pass", "fused")),
    ],
)
def test_ordinary_settings(name, value):
    assert Redactor([(name, value)]).publish({name: value, "command": f"--option={name}={value}"}) == {
        name: value,
        "command": f"--option={name}={value}",
    }


@pytest.mark.parametrize(
    "text",
    [
        "Server=x;Password=hunter2;Port=1",
        "Authorization: Basic hunter2==",
        "{'authorization': 'Bearer hunter2'}",
        "postgres://bob:hun/ter2@db/x",
        "see https://bob:hun@ter2#@db:5/x for more",
        "bob:hunter2@db:5",
        "--option=v=https://bob:hunter2@db/x?sig=hunter2",
        "hf_tokens=hunter2",
        "https://db/x?sig=hunter2",
        'serve --api-key "hun ter2" --port 1',
        "key=hunter2hunter2hunter2",
        r"C:\Users\hunter2 jones\ck",
        r"'c:\\Users\\hunter2\\ck'",
        "/mnt/c/Users/hunter2/ck",
    ],
)
def test_secrets_inside_a_text(text):
    assert not any(part in Redactor().publish(text) for part in ("hun", "ter2", "jones"))


@pytest.mark.parametrize(
    "text",
    [
        "hf://org/model@main",
        "org/model@v1",
        "ws://127.0.0.1:8000/a",
        "a token is short",
        "head:224@29.97",
        "mode=ema:0.99@best",
        "next token: cup",
    ],
)
def test_what_only_looks_like_one(text):
    assert Redactor().publish(text) == text


def test_secrets_that_a_policy_has_percent_encoded():
    url = "https://bob:hun@ter2@db/x?sig=hunter333"
    assert "ter" not in Redactor([("db", url)]).hide(quote(url))


@pytest.mark.parametrize(
    "prefix", ["options.db_password=", "--new=options.db_password=", "options=db_password=", "db_password = "]
)
@pytest.mark.parametrize(
    "values",
    [
        ("x", "y"),
        ("1", "123"),
        ("no", "a b"),
        ("a;b", "a;b;c"),
        ("open sesame", "open sesame twice"),
        ("it's", '"a" b'),
        ("(a|b)*\\1", "a\nb"),
        ("bob:a@db:5 b", "x db_password=y z"),
    ],
)
def test_both_values_of_one_option_are_hidden_whole(prefix, values):
    for order in (values, values[::-1]):
        redactor = Redactor(("db_password", value) for value in order)
        for value in values:
            assert redactor.publish(prefix + value) == prefix + REDACTED
            assert redactor.hide(f"bad {prefix}{value} here") == f"bad {prefix}{REDACTED} here"


def test_a_value_is_hidden_in_a_command_quoted_for_a_shell():
    command = shlex.join(["--old", "options.db_password=a' b"])
    assert Redactor([("db_password", "a' b")]).publish(command) == f"--old 'options.db_password={REDACTED}'"


def test_one_name_may_be_the_end_of_another():
    redactor = Redactor([("password", "a"), ("db_password", "a b")])
    assert redactor.publish("db_password=a b") == f"db_password={REDACTED}"


def test_a_known_value_may_be_the_start_of_an_unknown_one():
    assert Redactor([("db_password", "ab")]).publish("db_password=abcd") == f"db_password={REDACTED}"


def test_both_values_are_hidden_without_their_name():
    redactor = Redactor([("db_password", "open sesame"), ("db_password", "open sesame twice")])
    assert redactor.hide("tried open sesame twice, then open sesame") == f"tried {REDACTED}, then {REDACTED}"


def test_hiding_twice_changes_nothing():
    redactor = Redactor([("db_password", "["), ("db_password", "a b")])
    once = redactor.publish(["db_password=[", "db_password=a b"])
    assert redactor.publish(once) == once == [f"db_password={REDACTED}"] * 2


def test_it_needs_only_the_standard_library():
    source = "import sys; sys.path.append(sys.argv[1]); import vlaprof.common.privacy"
    subprocess.run([sys.executable, "-I", "-S", "-c", source, Path(vlaprof.__file__).parents[1]], check=True)
