"""A secret of any length is hidden in what a policy says, and our own words and figures stay whole."""

import json
from pathlib import Path

import pytest

from tests.support import QUICK, vlaprof, write_policy
from vlaprof.common.errors import PolicyError
from vlaprof.common.privacy import REDACTED, Quoted, Redactor, is_secret
from vlaprof.loadgen.apis.replies import server_error


@pytest.mark.parametrize(
    "setting",
    [
        *("max_new_token=1024", "num_pass=1000", "n_token=4096", "maxToken=32000", "img_token=151655", "two_pass=1"),
        *("max_api_tokens=2000", "password_length=1024", "use_password=1", "USE_HF_TOKEN=1", "use_auth=0"),
    ],
)
def test_a_count_or_a_switch_is_no_secret(setting):
    assert not is_secret(*setting.split("="))
    assert Redactor().publish(f"--option {setting}") == f"--option {setting}"


@pytest.mark.parametrize(
    "setting",
    [
        *("password=1234", "password=7", "db_pass=1234", "db_pass=12", "token=123456", "hf_token=12", "api_key=7"),
        *("eval_api_key=1234", "robot_token=1234", "train_token=123456789012", "max_password=1234", "passcode=0000"),
    ],
)
def test_a_number_may_be_a_secret(setting):
    assert is_secret(*setting.split("="))


@pytest.mark.parametrize(
    ("secret", "said", "left"),
    [
        ("a", "a bad batch: 'a'", "# bad batch: '#'"),
        ("1", "got 1 in 1.5 s, 0.1 of 21, fp1.", "got # in 1.5 s, 0.1 of 21, fp1."),
        ("1234", "pin1234 1234.0 51234", "pin# #.0 51234"),
        ("x9!", "bobx9!x", "bob#x"),
        ("abc", "\x1b[31mabc\x1b[0m 'x\\nabc' x%3Dabc", "\x1b[31m#\x1b[0m 'x\\n#' x%3D#"),
        ("pé", "b'p\\xc3\\xa9'", "b'#'"),
        ("[", "[ [redacted]", "# #"),
    ],
)
def test_in_a_policys_words(secret, said, left):
    assert Redactor([("password", secret)]).hide(Quoted(said)) == left.replace("#", REDACTED)


def test_in_a_servers_error():
    error: PolicyError = server_error("an unknown user")
    hidden = error.message.with_text(Redactor([("password", "an")]).hide)
    assert str(hidden) == f"The server reported an error: {REDACTED} unknown user."


DESCRIBE = """
def describe(self):
    secret = self.settings.options["db_password"]
    print("logging in with", secret)
    return {
        "login": {"as": [secret], secret: True, "dsn": f"bob/{secret}"},
        "pin": int(secret) if secret.isdecimal() else secret,
        "api_key": 4321,
        "layers": 12,
        "warnings": [f"Using {secret} again."],
    }
"""


@pytest.mark.parametrize("secret", ["20", "cpu", "hunter2"])
def test_a_password_that_describe_repeats(secret):
    options = ("--option", f"db_password={secret}", "--option", "max_new_token=1024")
    record = vlaprof("run", write_policy(DESCRIBE), *QUICK, *options, "--json").json
    assert record["policy"]["options"] == {"db_password": REDACTED, "max_new_token": "1024"}
    assert record["policy"]["details"] == {
        "login": {"as": [REDACTED], REDACTED: True, "dsn": f"bob/{REDACTED}"},
        "pin": REDACTED,
        "api_key": REDACTED,
        "layers": 12,
    }
    assert record["policy"]["warnings"] == [f"Using {REDACTED} again."]
    assert (record["device"]["kind"], record["protocol"]["requests"]) == ("cpu", 20)
    assert "--device cpu --requests 20" in " ".join(record["command"])
    (log,) = Path("records").glob("*.log")
    assert log.read_text().endswith(f"logging in with {REDACTED}\n")


@pytest.mark.parametrize(
    ("where", "code", "said"),
    [
        ("infer", "raise ValueError(f'no user {secret}')", "while answering a request: ValueError: no user [redacted]"),
        ("load", "sys.exit(secret)", "while loading, with SystemExit: [redacted]"),
        ("infer", "return {secret: 0}", "the keys ['[redacted]']"),
        ("load", "import vlaprof.common.errors as e; raise e.PolicyError(f'no {secret}')", "no [redacted]"),
        ("load", "self.describe = lambda: {'state_dim': secret}", "state_dim is '[redacted]'"),
    ],
)
def test_a_password_in_a_fault(where, code, said):
    policy = write_policy(**{where: f"secret = self.settings.options['password']\n{code}"})
    result = vlaprof("run", policy, *QUICK, "--option", "password=a")
    assert result.code == 3 and said in result.text
    for record in Path("records").glob("*.json"):
        assert said in json.loads(record.read_text())["fault"]


def test_a_password_that_is_one_of_our_words():
    policy = write_policy(load="raise ValueError(settings.options['password'])")
    result = vlaprof("run", policy, *QUICK, "--option", "password=failed")
    assert f"The policy failed while loading: ValueError: {REDACTED}" in result.text
