import pytest

from vlaprof.common.errors import InputError
from vlaprof.common.messages import as_key
from vlaprof.loadgen.endpoint import Endpoint


def parse(url):
    return Endpoint.parse(url, ("ws", "wss"), default_port=8000)


@pytest.mark.parametrize(
    ("url", "origin"),
    [
        (" localhost ", "ws://127.0.0.1:8000"),
        ("ws://[::]:9", "ws://[::1]:9"),
        ("wss://localhost/a/", "wss://localhost:443"),
    ],
)
def test_what_a_url_leaves_out_is_filled_in(url, origin):
    assert parse(url).origin == origin


def test_a_login_without_a_password_has_an_empty_one():
    assert parse("ws://bob@127.0.0.1:9").login == "bob:"


def test_the_wrong_scheme_names_the_setting_as_its_reader_types_it():
    with pytest.raises(InputError) as refusal:
        parse("http://127.0.0.1:9")
    assert str(refusal.value).endswith("Check --api.")
    assert refusal.value.message.spelled(as_key).endswith("Check `api`.")
