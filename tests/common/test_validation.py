from typing import Annotated

import pytest
from pydantic import ValidationError, model_validator

from vlaprof.common.messages import as_key, message
from vlaprof.common.model import Model
from vlaprof.common.validation import WHOLE, ConflictError, explain, suggest


class Settings(Model):
    max_time: float
    requests: Annotated[int, WHOLE] = 1
    sizes: list[int] = []

    @model_validator(mode="after")
    def _check_time(self):
        if self.requests > self.max_time:
            raise ConflictError(message("{--requests} do not fit in {--max-time}"))
        return self


def explained(given, keys_are_settings=True):
    with pytest.raises(ValidationError) as raised:
        Settings.model_validate(given)
    return explain(raised.value, list(Settings.model_fields), keys_are_settings=keys_are_settings)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, "'max_time' is missing"),
        ({"max_time": "soon"}, "--max-time is 'soon': it must be a number"),
        ({"max_time": 9, "sizes": [1, "x"]}, "--sizes.1 is 'x': it must be a whole number"),
        ({"max_time": 9, "request": 1}, "unknown key 'request' (did you mean 'requests'?)"),
        (
            {"max_time": 9, "requests": "1.000"},
            "--requests is '1.000': write it without a mark, as 1000 if that is what you mean",
        ),
    ],
)
def test_a_problem_is_put_in_plain_words(given, expected):
    assert str(explained(given)) == expected


def test_a_key_that_is_no_setting_is_shown_as_it_is():
    assert str(explained({"max_time": "soon"}, keys_are_settings=False)).startswith("max_time is 'soon'")


def test_a_conflict_keeps_the_settings_that_it_names():
    assert explained({"max_time": 1, "requests": 2}).spelled(as_key) == "`requests` do not fit in `max_time`"


def test_a_bad_value_is_quoted_without_its_secret():
    assert "hunter2" not in str(explained({"max_time": "password=hunter2"}))


def test_only_the_first_five_problems_are_shown():
    assert str(explained({"max_time": 9, "sizes": ["x"] * 9})).count("whole number") == 5


def test_the_known_words_are_listed_when_none_is_close():
    assert suggest("zzz", ["cpu", "cuda"]) == " (known: cpu, cuda)"
    assert suggest("zzz", []) == ""
