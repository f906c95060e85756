"""A stop of vlaprof, as by Ctrl-Z, is never charged to the policy."""

import json
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.fakes.server import fake_run
from tests.support import VLAPROF, write_policy
from vlaprof.common.errors import InputError, NoReplyError

STOP_S = 6


def stopped_at(request, launches, error=None):
    """Launches of 20 ms a request. The first so many are stopped for 6 s in one of them."""
    started = []

    def launch():
        started.append(None)

        def latency_ms(total, _):
            if total != request or len(started) > launches:
                return 20
            signal.raise_signal(signal.SIGCONT)
            if error:
                raise error
            return 6000

        return latency_ms

    return launch


@pytest.mark.parametrize("request_number", [0, 3, 15])
@pytest.mark.parametrize("error", [None, NoReplyError("No reply.")])
def test_a_launch_that_was_stopped_is_measured_again(request_number, error):
    handler = signal.getsignal(signal.SIGCONT)
    record, _ = fake_run(stopped_at(request_number, launches=2, error=error), requests=20, warmup=4, rate=10)
    assert record.status == "complete" and record.summary.pacing.kept
    assert max(record.samples.request_ms) == record.samples.launches[0].first_request_ms == pytest.approx(20)
    assert signal.getsignal(signal.SIGCONT) == handler


def test_a_slow_request_with_no_stop_stays_the_policys():
    record, _ = fake_run(lambda: lambda total, _: 6000 if total == 15 else 20, requests=20, warmup=4)
    assert max(record.samples.request_ms) == pytest.approx(6000)


def test_endless_stops_end_the_run_and_do_not_blame_the_policy():
    with pytest.raises(InputError, match="vlaprof was stopped"):
        fake_run(stopped_at(0, launches=100), requests=20, warmup=4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "with_the_server"),
    [
        (["run", "policy.py"], False),
        (["run", "policy.py", "--robots", "2", "--rate", "5"], True),
        (["ab", "policy.py", "policy.py", "--launches", "1"], False),
    ],
)
def test_a_real_stop_that_outlasts_the_timeout(command, with_the_server):
    infer = """
        if self.calls == 16 and not os.path.exists("reached"):
            open("reached", "w").close()
            time.sleep(1)
        return np.random.rand(8, 7)
    """
    write_policy(infer=infer)
    options = ["--device", "cpu", "--requests", "30", "--warmup", "2", "--timeout", str(STOP_S - 1), "--json"]
    with psutil.Popen([*VLAPROF, *command, *options], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as run:
        while not Path("reached").exists():
            with pytest.raises(psutil.TimeoutExpired):
                run.wait(0.02)
        stopped = [run, *run.children(recursive=True)] if with_the_server else [run]
        for process in stopped:
            process.suspend()
        with pytest.raises(psutil.TimeoutExpired):
            run.wait(STOP_S)
        for process in stopped:
            process.resume()
        _, errors = run.communicate(timeout=300)
    assert b"begins again" in b" ".join(errors.split())
    records = [json.loads(path.read_text()) for path in Path("records").glob("*.json")]
    assert records and all(record["status"] == "complete" for record in records)
    assert all(max(record["samples"]["request_ms"]) < 1e3 * STOP_S for record in records)
