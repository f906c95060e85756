import pytest

from tests.profiler.service.client import text
from tests.profiler.signing.keys import sign_by_hand
from tests.records import make_record, save_record
from tests.support import service


@pytest.mark.slow
def test_the_list_and_compare_say_who_signed(key):
    old, new = make_record([5] * 200), make_record([6] * 200)
    sign_by_hand(save_record(old), key)
    save_record(new)
    with service("--device", "cpu", "--signers", "signers") as client:
        assert ".json,.sig" in client.get("/").text
        for url in ("/", f"/compare?old={old.id}&new={new.id}"):
            page = text(client.get(url))
            assert "signed by ada@lab.example" in page and "not signed" in page
