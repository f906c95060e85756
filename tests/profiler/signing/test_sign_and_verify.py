"""`sign`, and `--signers`, against the real ssh-keygen."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

import vlaprof as api
from tests.profiler.signing.keys import forge, make_key, openssh_accepts, public, sig, sign_by_hand, ssh_keygen
from tests.records import make_record, save_record
from tests.support import ROOT, vlaprof
from vlaprof.profiler.record.signatures import Signers, check_record
from vlaprof.profiler.record.store import read_record


@pytest.fixture
def path(in_a_folder_of_its_own):
    return save_record(make_record([5] * 20), "a record.json")


def verified(path, *more):
    return vlaprof("verify", path, "--signers", "signers", *more)


@pytest.mark.parametrize("kind", ["ed25519", "rsa", "ecdsa"])
def test_openssh_and_vlaprof_accept_each_others_signatures(path, kind):
    key = make_key(kind=kind)
    before = path.read_bytes()
    assert vlaprof("sign", path, "--key", key).code == 0
    assert openssh_accepts(path) and path.read_bytes() == before
    sign_by_hand(path, key)
    result = verified(path, "--json")
    fingerprint = ssh_keygen("-l", "-f", key).stdout.decode().split()[1]
    assert (result.code, result.json["verified"]) == (0, True)
    assert result.json["signature"] == {
        "status": "trusted",
        "signer": "ada@lab.example",
        "key": fingerprint,
        "detail": None,
    }
    assert "Signed by ada@lab.example" in verified(path).text


def test_the_lines_in_the_docs_work(path, key, tmp_path):
    (lines,) = re.findall(r"```sh\n(.*?ssh-keygen.*?)```", (ROOT / "docs/records.md").read_text(), re.S)
    lines = lines.replace("~/.ssh/id_ed25519", str(key))
    record = Path(shutil.copy(path, "record.json"))
    assert subprocess.run(["sh", "-ec", lines], stdin=subprocess.DEVNULL).returncode == 0
    assert "Signed by ada@lab.example" in vlaprof("verify", record, "--signers", "allowed_signers").text
    forge(record)
    assert subprocess.run(["sh", "-ec", lines.splitlines()[-1]]).returncode != 0


@pytest.mark.parametrize(
    ("spoil", "status", "words"),
    [
        (lambda path, key: sig(path).unlink(), "unsigned", "there is no records/a record.json.sig"),
        (lambda path, key: forge(path), "invalid", "changed after signing"),
        (lambda path, key: path.write_text(path.read_text() + "\n"), "invalid", "changed after signing"),
        (lambda path, key: sig(path).write_text(""), "invalid", "does not fit"),
        (lambda path, key: sig(path).write_bytes(sig(path).read_bytes()[:150]), "invalid", "does not fit"),
        (lambda path, key: sign_by_hand(path, make_key("eve")), "unknown_key", "the signers file does not allow"),
        (lambda path, key: sign_by_hand(path, key, "git"), "other_namespace", "for another purpose"),
    ],
)
def test_a_record_that_is_unsigned_changed_or_anothers_fails(path, key, spoil, status, words):
    sign_by_hand(path, key)
    spoil(path, key)
    result = verified(path)
    assert result.code == 1 and words in result.text and "Signed by" not in result.text
    document = verified(path, "--json").json
    assert (document["verified"], document["signature"]["status"]) == (False, status) and document["error"]
    assert not openssh_accepts(path)
    with pytest.raises(api.CheckError):
        api.verify(path, signers="signers")


def test_without_signers_nothing_calls_a_record_authentic(path, monkeypatch):
    sign_by_hand(path, make_key("eve"))
    vlaprof("report", path)
    for text in (vlaprof("verify", path).text, vlaprof("show", path).text, Path("report.html").read_text()):
        assert "nothing shows who made it" in text
        assert not re.search("trusted|Signed by|Verified|unchanged|authentic", text)
    without_openssh = vlaprof("verify", path, env={"PATH": "/nowhere"})
    assert without_openssh.code == 0 and "could not be checked" in without_openssh.text


def test_show_and_report_say_who_signed(path, key):
    Path("signers").write_text(f"<b>ada</b> {public(key)}")
    sign_by_hand(path, key)
    unsigned = save_record(make_record([6] * 20, name="other"))
    arguments = (path, unsigned, "--signers", "signers")
    vlaprof("report", *arguments)
    page = Path("report.html").read_text()
    assert "Signed by &lt;b&gt;ada" in page and "The record is not signed" in page
    shown = vlaprof("show", *arguments).text
    assert "Signed by <b>ada" in shown and "The record is not signed" in shown
    table = vlaprof("show", *arguments, "--markdown").out
    assert r"| signed by \<b\>ada" in table and "| not signed |" in table
    as_json = vlaprof("show", *arguments, "--json")
    assert len(as_json.json) == 2 and "Signed by" in as_json.err


@pytest.mark.parametrize(
    ("text", "encoding", "signer"),
    [
        ("# the team\r\n\r\nada KEY\r\n", "utf-8", "ada"),
        ("ada KEY", "utf-8-sig", "ada"),
        ("ada KEY\r\n", "utf-16", "ada"),
        ("  ada\tKEY  \n", "utf-8", "ada"),
        ('"Adá Byron" KEY', "utf-8", "Adá Byron"),
        ("ada,ci KEY", "utf-8", "ada, ci"),
        ("!eve@lab,*@lab KEY", "utf-8", "*@lab"),
        ("a line of junk\nada KEY", "utf-8", "ada"),
        ('ada namespaces="git,vlaprof" KEY', "utf-8", "ada"),
        ('commits namespaces="git" KEY\nada KEY', "utf-8", "ada"),
        ('ada valid-after="20200101",valid-before="29990101" KEY', "utf-8", "ada"),
    ],
)
def test_signers_files_as_people_save_them(path, key, text, encoding, signer):
    sign_by_hand(path, key)
    Path("signers").write_bytes(text.replace("KEY", public(key)).encode(encoding))
    assert api.verify(path, signers="signers").signer == signer


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ('ada namespaces="git" KEY', 1, "not permitted for use in signature namespace"),
        ('ada valid-before="20200101" KEY', 1, "has expired"),
        ('ada valid-after="29990101" KEY', 1, "not yet valid"),
        ("ada cert-authority KEY", 1, "does not allow"),
        ("KEY", 2, "a public key without a name"),
        ("# ada KEY", 2, "lists no signer"),
        ("", 2, "lists no signer"),
    ],
)
def test_signers_files_that_do_not_allow_the_key(path, key, text, code, words):
    sign_by_hand(path, key)
    Path("signers").write_text(text.replace("KEY", public(key)))
    result = verified(path)
    assert result.code == code and words in result.text


def test_a_private_key_given_as_the_signers_is_not_printed(path, key):
    result = vlaprof("verify", path, "--signers", key)
    assert result.code == 2 and key.read_text().splitlines()[1] not in result.text
    assert vlaprof("verify", path, "--signers", "missing").code == vlaprof("verify", path, "--signers", "").code == 2


def test_a_certificate_names_its_principal(path, key):
    authority = make_key("authority")
    ssh_keygen("-s", authority, "-I", "id", "-n", "ada@lab.example", f"{key}.pub")
    Path("signers").write_text(f"*@lab.example cert-authority {public(authority)}\n")
    assert vlaprof("sign", path, "--key", f"{key}-cert.pub").code == 0
    assert api.verify(path, signers="signers").signer == "ada@lab.example"


def test_a_signature_with_the_line_ends_of_windows_still_counts(path, key):
    sig(path).write_bytes(sign_by_hand(path, key).replace(b"\n", b"\r\n"))
    assert verified(path).code == 0


def test_the_bytes_that_were_parsed_are_those_that_are_checked(path, key):
    genuine = path.read_bytes()
    sign_by_hand(path, key)
    forge(path)
    forged = read_record(path)
    path.write_bytes(genuine)
    assert check_record(forged, Signers.read("signers")).status == "invalid"
    with pytest.raises(api.CheckError):
        api.verify(api.load(path).changed(name="another"), signers="signers")


def test_signing_again_keeps_ones_own_replaces_a_stale_one_and_spares_anothers(path, key):
    def action(*more):
        return vlaprof("sign", path, "--key", key, "--json", *more).json["records"][0]["action"]

    assert [action(), action()] == ["signed", "kept"]
    forge(path)
    assert action() == "replaced" and openssh_accepts(path)
    bob = make_key("bob")
    other = save_record(make_record([6]))
    for namespace in ("vlaprof", "file"):
        theirs = sign_by_hand(path, bob, namespace)
        result = vlaprof("sign", other, path, "--key", key)
        assert result.code == 2 and "--replace" in result.text
        assert sig(path).read_bytes() == theirs and not sig(other).exists()
    assert action("--replace") == "replaced" and openssh_accepts(path)


def test_only_a_consistent_record_is_signed(path, key):
    path.write_text(path.read_text().replace("7.766", "1.766"))
    assert vlaprof("sign", path, "--key", key).code == 1
    assert vlaprof("sign", "signers", "--key", key).code == 2
    assert not list(Path().rglob("*.sig"))


def test_a_released_record_is_signed_as_it_is_and_saved_with_its_signature(key):
    path = Path(shutil.copy(ROOT / "tests/released/format-1/records/complete.json", "old.json"))
    assert api.sign(path, key=key) == sig(path)
    assert openssh_accepts(api.load(path).save("copies"))
