from vlaprof.common.messages import Message, as_key, as_message, joined, message


def test_each_reader_sees_a_setting_in_its_own_spelling():
    text = message("Raise {--max-time}, or give {--option}.")
    assert str(text) == "Raise --max-time, or give --option."
    assert text.spelled(as_key) == "Raise `max_time`, or give `options`."


def test_values_are_formatted():
    assert str(message("{seconds:.1f} s for {count:,} {{requests}}", seconds=1.26, count=1000)) == (
        "1.3 s for 1,000 {requests}"
    )


def test_a_users_text_is_never_read_as_a_setting():
    typed = "{--device} --device {path}"
    assert message("{path}", path=typed).spelled(as_key) == typed
    assert as_message(typed).spelled(as_key) == typed


def test_a_message_inside_another_keeps_its_settings():
    wrapped = message("NEW: {cause}", cause=message("give {--device}"))
    assert wrapped.spelled(as_key) == "NEW: give `device`"


def test_neighbouring_text_is_merged():
    assert joined(["password", message("{value}", value="x")], separator="=").parts == ("password=x",)


def test_changing_the_text_leaves_the_settings():
    assert str(message("give {--device}").with_text(str.upper)) == "GIVE --device"


def test_a_message_survives_json():
    text = message("give {--device}, not {other}", other="--cpu")
    assert Message.model_validate_json(text.model_dump_json()) == text
