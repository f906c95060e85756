"""Signatures in a real `vlaprof service`."""

import json
from pathlib import Path

import pytest

from tests.profiler.service.client import FEW, ON_CPU, finished, submit, text
from tests.profiler.signing.keys import forge, make_key, openssh_accepts, public, records_in, sig, sign_by_hand
from tests.records import make_record, save_record
from tests.support import service, vlaprof, write_policy
from vlaprof.profiler.record import signatures
from vlaprof.profiler.record.record import to_json
from vlaprof.profiler.service.catalogue import Catalogue


@pytest.fixture(autouse=True)
def policies(in_a_folder_of_its_own):
    Path("policies").mkdir()
    write_policy(name="policies/plain.py")


def on_disk(name):
    record = make_record([5], name=name)
    path = Path(f"{name}.json")
    path.write_text(to_json(record))
    return record, path


def upload(client, *paths, url="/api/records"):
    return client.post(url, files=[("files", (path.name, path.read_bytes())) for path in paths])


def download(client, record_id):
    path = Path("downloaded.json")
    path.write_bytes(client.get(f"/api/records/{record_id}").content)
    sig(path).write_bytes(client.get(f"/api/records/{record_id}/signature").content)
    return path


@pytest.mark.slow
def test_the_service_signs_what_it_measured_and_nothing_else(key):
    dropped = make_record([5], name="dropped")
    save_record(dropped)
    uploaded, path = on_disk("uploaded")
    with service(*ON_CPU, "--sign-key", key, "--signers", "signers") as client:
        assert upload(client, path).status_code == 201
        run = finished(client, submit(client, "plain.py"))
        pair = finished(client, submit(client, "plain.py", launches=1, new={"options.a": "1"}))
        for record_id in (run["record_id"], pair["record_id"], pair["old_record_id"]):
            assert openssh_accepts(download(client, record_id))
            assert "Signed by ada@lab.example" in text(client.get(f"/records/{record_id}"))
        for record in (dropped, uploaded):
            assert client.get(f"/api/records/{record.id}/signature").status_code == 404
            assert "The record is not signed" in text(client.get(f"/records/{record.id}"))
        assert len(list(Path("records").glob("*.sig"))) == 3

        for settings in (
            {"sign_key": str(key)},
            {"new": {"sign_key": str(key)}},
            {"new": {"sign-key": str(key)}},
            {"checkpoint": ["../keys/ada-key"]},
            {"scoring": str(key)},
        ):
            assert client.post("/api/jobs", json={"policy": "plain.py", **FEW, **settings}).status_code == 422
        for url in ("/api/jobs", f"/jobs/{run['id']}", "/jobs/new", f"/api/records/{run['record_id']}", "/docs"):
            assert "ada-key" not in client.get(url).text and "sign_key" not in client.get(url).text


def test_a_bad_key_or_signers_file_keeps_the_service_from_starting(key):
    Path("policies/key").write_bytes(key.read_bytes())
    Path("policies/key").chmod(0o600)
    for flag, file, words in (
        ("--sign-key", make_key("bob", passphrase="a passphrase"), "locked"),
        ("--sign-key", "policies/key", "whose files jobs can reach"),
        ("--signers", f"{key}.pub", "without a name"),
    ):
        result = vlaprof("service", "--port", 0, *ON_CPU, flag, file)
        assert result.code == 2 and words in result.text


@pytest.mark.slow
def test_signatures_travel_and_pages_follow_the_files(key):
    eve = make_key("eve")
    (first, one), (second, two) = on_disk("first"), on_disk("second")
    one.write_text(json.dumps(json.loads(one.read_text())) + "\r\n")
    good = sign_by_hand(one, key)
    sign_by_hand(two, eve)
    with service(*ON_CPU, "--signers", "signers") as client:
        assert "Choose it together with its record" in text(upload(client, sig(one), url="/upload"))
        assert upload(client, sig(one)).status_code == upload(client, one, sig(two)).status_code == 422
        assert not records_in()
        said = text(upload(client, sig(two), one, two, sig(one), url="/upload"))
        assert "Signed by ada@lab.example" in said and "the signers file does not allow" in said
        assert download(client, first.id).read_bytes() == one.read_bytes()

        # Neither a stranger's signature nor a broken one displaces a good one, and a good one wins over a stranger's.
        sign_by_hand(one, eve)
        assert upload(client, one, sig(one)).json()["signature"]["signer"] == "ada@lab.example"
        sig(one).write_text("junk")
        assert upload(client, one, sig(one)).status_code == 422
        assert sig(download(client, first.id)).read_bytes() == good
        sign_by_hand(two, key)
        assert upload(client, two, sig(two)).status_code == 200
        assert openssh_accepts(download(client, second.id)) and client.get("/api/records").json()["total"] == 2

        def page():
            return text(client.get(f"/records/{first.id}"))

        assert "Signed by ada@lab.example" in page() and "Download the signature" in page()
        Path("signers").write_text(f"eve@lab.example {public(eve)}\n")
        assert "the signers file does not allow" in page()
        (kept,) = Path("records").glob("first*.json")
        sign_by_hand(kept, eve)
        assert "Signed by eve@lab.example" in page()
        Path("signers").unlink()
        assert "could not be checked" in page()
        sig(kept).unlink()
        assert "The record is not signed" in page()


def test_a_signature_can_follow_its_record_even_if_that_was_reformatted(key):
    catalogue = Catalogue(Path("records"), Path("cache"), Path("signers"))
    for name, reformat in (("same", bytes), ("reformatted", lambda content: json.dumps(json.loads(content)).encode())):
        record, path = on_disk(name)
        catalogue.add(reformat(path.read_bytes()))
        assert catalogue.add(path.read_bytes(), signature=sign_by_hand(path, key)).signature.is_trusted
        assert openssh_accepts(catalogue.path_of(record.id))
    assert len(records_in()) == 3


def test_the_rows_of_a_list_are_checked_once_and_only_with_signers(key, monkeypatch):
    signed, unsigned = make_record([5]), make_record([6])
    save_record(unsigned)
    path = save_record(signed)
    sign_by_hand(path, key)
    ids = [signed.id, unsigned.id, "gone"]
    without_signers = Catalogue(Path("records"), Path("cache"))
    assert without_signers.signatures_of(ids) == {} and not without_signers.signatures.of_file(path).is_trusted
    catalogue = Catalogue(Path("records"), Path("cache"), Path("signers"))
    checks = catalogue.signatures_of(ids)
    assert [check.status for check in checks.values()] == ["trusted", "unsigned"]
    with monkeypatch.context() as patched:
        patched.delattr(signatures, "ssh_keygen")
        assert catalogue.signatures_of(ids) == checks
    forge(path)
    assert catalogue.signatures.of_file(path).status == "invalid"


def test_a_row_that_there_was_no_time_for_says_so(key, monkeypatch):
    monkeypatch.setattr("vlaprof.profiler.service.catalogue._SIGNATURES_BUDGET_S", -1)
    records = [make_record([latency_ms]) for latency_ms in (5, 6, 7, 8)]
    paths = [save_record(record) for record in records]
    for path in paths[:3]:
        sign_by_hand(path, key)
    checks = Catalogue(Path("records"), Path("cache"), Path("signers")).signatures_of(each.id for each in records)
    assert [check.status for check in checks.values()] == ["trusted", "trusted", "not_checked", "unsigned"]


@pytest.mark.parametrize(("signers", "padding"), [(Path("signers"), b""), (Path("signers"), b" "), (None, b" ")])
def test_a_strangers_upload_does_not_stand_in_for_a_record_that_is_here(key, signers, padding):
    held = save_record(make_record([5]))
    copy = Path("copy.json")
    copy.write_bytes(held.read_bytes() + padding)
    catalogue = Catalogue(Path("records"), Path("cache"), signers)
    kept = catalogue.add(copy.read_bytes(), signature=sign_by_hand(copy, make_key("eve")))
    assert kept.signature.status == "unsigned" and len(records_in()) == 1 and not sig(held).exists()


def test_a_signature_that_does_not_fit_fails_verify_without_signers(key):
    path = save_record(make_record([5]))
    sign_by_hand(path, key)
    assert vlaprof("verify", path).code == 0
    forge(path)
    assert vlaprof("verify", path).code == 1
