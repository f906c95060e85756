import base64
import json
import shlex
import sys
from pathlib import Path

import pytest

from tests.fakes.foreign import free_port
from tests.support import QUICK, vlaprof, write_policy
from vlaprof.loadgen.endpoint import Endpoint


def everything_written():
    return "".join(f"{path} {path.read_text()}" for path in Path("records").iterdir())


def test_a_password_may_hold_any_character():
    endpoint = Endpoint.parse("ws://bob:a/b#c@d@127.0.0.1:9/x", ("ws",), 1)
    assert (endpoint.login, endpoint.origin, endpoint.path) == ("bob:a/b#c@d", "ws://127.0.0.1:9", "/x")


def test_a_secret_that_is_an_ordinary_word_leaves_the_record_whole():
    secrets = {"DB_PASSWORD": "complete", "API_TOKEN": "resident_peak", "MY_SECRET": "released", "PGPASSWORD": "cpu"}
    result = vlaprof("run", write_policy(), *QUICK, "--json", env=secrets)
    assert (result.code, result.json["status"], result.json["summary"]["memory_basis"]) == (0, "complete", "released")


def test_what_a_policy_prints_or_raises_loses_its_secrets():
    load = "print(settings); raise RuntimeError(os.environ['PGPASSWORD'] + ' ' + settings.options['db'][-7:])"
    options = ("--option", "db=Server=x;Password=hunter3", "--option", "wandbToken=a b")
    result = vlaprof("run", write_policy(load=load), *QUICK, *options, env={"PGPASSWORD": "hunter2"})
    assert result.code == 3 and not any(each in result.text + everything_written() for each in ("hunter", "a b'"))


@pytest.mark.slow
def test_a_sweep_over_secrets_and_home_folders_shows_none():
    write_policy(load="print(settings.options['hf_token'])")
    matrix = "{options.hf_token: [hunter2a, hunter2b], options.dir: [/home/bob], options.db: ['s3://a:hunter2@b']}"
    Path("s.yaml").write_text(f"policy: policy.py\ndevice: cpu\nrequests: 3\nwarmup: 0\nmatrix: {matrix}")
    result = vlaprof("sweep", "s.yaml")
    assert result.code == 0 and not any(each in result.text + everything_written() for each in ("hunter", "bob"))
    assert len({json.loads(path.read_text())["cell"] for path in Path("records").glob("*.json")}) == 2


ECHO = """
import http.server, socket, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        print("interface", self.server.socket.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16), flush=True)
        self.send_error(500, "I got " + self.headers["authorization"].split()[1])
http.server.HTTPServer((sys.argv[1], int(sys.argv[2])), Handler).serve_forever()
"""


@pytest.mark.parametrize("address", ["127.0.0.1", "0.0.0.0"])
def test_a_launched_server_is_confined_to_loopback_and_its_echo_of_a_login_is_hidden(address):
    port = free_port()
    Path("echo.py").write_text(ECHO)
    launch = shlex.join([sys.executable, "echo.py", address, str(port)])
    result = vlaprof("attach", f"http://bob:hun/ter2@127.0.0.1:{port}", "--api", "openvla", *QUICK, "--launch", launch)
    written = result.text + everything_written()
    assert "I got [redacted]" in result.text and "ter2" not in written
    assert base64.b64encode(b"bob:hun/ter2").decode() not in written
    assert ("has confined that port" in result.text) == ("interface b'lo" in written) == (address == "0.0.0.0")
