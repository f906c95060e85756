"""Keys and signatures, made by the real ssh-keygen in the test's own folder."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support import wait_for
from vlaprof.profiler.record.record import content_id


def ssh_keygen(*arguments, content=b""):
    return subprocess.run(["ssh-keygen", *map(str, arguments)], input=content, capture_output=True, timeout=60)


def make_key(name="ada", kind="ed25519", passphrase=""):
    """It is added to the file `signers`, unless it is called eve."""
    key = Path("keys", f"{name}-key").absolute()
    key.parent.mkdir(exist_ok=True)
    size = ["-b", 2048] if kind == "rsa" else []
    assert ssh_keygen("-q", "-t", kind, *size, "-N", passphrase, "-f", key).returncode == 0
    if name != "eve":
        with Path("signers").open("a") as signers:
            signers.write(f"{name}@lab.example {public(key)}\n")
    return key


def public(key):
    return Path(f"{key}.pub").read_text().strip()


def sig(path):
    return Path(f"{path}.sig")


def sign_by_hand(path, key, namespace="vlaprof"):
    done = ssh_keygen("-Y", "sign", "-f", key, "-n", namespace, content=Path(path).read_bytes())
    sig(path).write_bytes(done.stdout)
    return done.stdout


def openssh_accepts(path, name="ada"):
    arguments = ("-f", "signers", "-I", f"{name}@lab.example", "-n", "vlaprof", "-s", sig(path))
    return ssh_keygen("-Y", "verify", *arguments, content=Path(path).read_bytes()).returncode == 0


def forge(path):
    """Claims another device, and computes the id again."""
    document = json.loads(path.read_text())
    document["device"]["model"] = "Jetson AGX Orin"
    path.write_text(json.dumps(document | {"id": content_id(document)}))


def records_in(folder="records"):
    return sorted(Path(folder).glob("*.json"))


@contextmanager
def own_agent(monkeypatch):
    # A socket's path must be short.
    with TemporaryDirectory() as folder:
        socket = Path(folder, "agent")
        with subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.DEVNULL) as agent:
            try:
                wait_for(socket.exists)
                monkeypatch.setenv("SSH_AUTH_SOCK", str(socket))
                yield agent
            finally:
                agent.terminate()
