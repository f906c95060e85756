"""Queues and work in the background, on real servers. tests/loadgen has more kinds, on a fake clock."""

import pytest

from tests.support import QUICK, check, hosted, vlaprof, write_policy

RESET = "def reset(self): self.queue = []"
SLOW_POPS = """
    time.sleep(0.01)
    if not self.queue:
        time.sleep(0.08)
        self.queue = [np.full(7, observation["images"]["head"].mean() + step) for step in range(10)]
    return self.queue.pop(0)
"""
IN_A_THREAD = """
    import threading
    self.latest, self.chunk = None, np.zeros((8, 7))
    threading.Thread(target=self.work, daemon=True).start()
"""
ANSWERS_AT_ONCE = "self.latest = observation\nreturn self.chunk + observation['state'][0]"
FOLLOWS_THE_VIEW = "return np.random.randn(8, 7) + observation['images']['head'].mean()"
ZEROS = "return np.zeros((8, 7))"
HEARTBEAT = "def work(self):\n    while True: time.sleep(0.05)\n"


def background_model(waiting):
    return f"""
        def work(self):
            import threading
            while True:
                seen = self.latest
                if seen is None:
                    threading.Event().wait(0.01)
                    continue
                {waiting}
                self.chunk = np.full((8, 7), seen["images"]["head"].mean())
    """


def run(policy, *arguments):
    result = vlaprof("run", policy, *QUICK, *arguments, "--json")
    return result.code, result.json


def test_a_queue_behind_slow_preprocessing_is_timed_by_its_model_and_the_probes_are_kept():
    code, record = run(write_policy(RESET, SLOW_POPS, "self.queue = []"))
    assert (code, record["workload"]["reset"]) == (0, "every_request") and min(record["samples"]["request_ms"]) >= 90
    probes = record["samples"]["launches"][0]["replies"]["probes"]
    assert ("replay", "only_the_first_follows") in [(probe["name"], probe["outcome"]) for probe in probes]


@pytest.mark.slow
def test_without_a_reset_it_has_no_l95():
    code, record = run(write_policy(infer=SLOW_POPS, load="self.queue = []"))
    assert (code, record["summary"]["latency_p95_ms"], check(record, "action_queue")["status"]) == (1, None, "fail")


@pytest.mark.slow
@pytest.mark.parametrize("waiting", ["time.sleep(4)", "time.sleep(60)", "threading.Event().wait(4)"])
def test_a_slow_model_in_a_thread_has_no_l95(waiting):
    code, record = run(write_policy(background_model(waiting), ANSWERS_AT_ONCE, IN_A_THREAD), "--max-p95-ms", 100)
    assert (code, record["summary"]["d_score"], record["budgets"][0]["met"]) == (1, None, False)
    assert "background" in record["summary"]["missing"]["latency_p95_ms"]


@pytest.mark.slow
def test_a_slow_model_in_a_thread_of_another_server_has_no_l95():
    with hosted(write_policy(background_model("time.sleep(4)"), ANSWERS_AT_ONCE, IN_A_THREAD)) as url:
        result = vlaprof("attach", url, "--api", "triton", "--requests", 20, "--warmup", 2, "--json")
    assert "background" in result.json["summary"]["missing"]["latency_p95_ms"]


@pytest.mark.slow
def test_a_model_in_a_child_process_has_no_l95():
    load = "import subprocess\nself.child = subprocess.Popen([sys.executable, '-c', 'while True: pass'])"
    code, record = run(write_policy(infer=ZEROS, load=load))
    assert code == 1 and "background" in record["summary"]["missing"]["latency_p95_ms"]


def test_a_policy_that_follows_its_view_needs_no_declaration_whatever_its_threads_do():
    code, record = run(write_policy(HEARTBEAT, FOLLOWS_THE_VIEW, IN_A_THREAD))
    assert (code, record["samples"]["launches"][0]["replies"]["origin"]) == (0, "model")


@pytest.mark.slow
def test_a_stub_with_a_thread_is_measured_once_it_is_declared_fresh():
    assert run(write_policy(HEARTBEAT, ZEROS, IN_A_THREAD))[0] == 1
    assert run("policy.py", "--fresh-replies")[0] == 0
    declares = "def describe(self): return {'fresh_replies': True}"
    assert run(write_policy(HEARTBEAT + declares, ZEROS, IN_A_THREAD))[0] == 0


@pytest.mark.slow
def test_a_declaration_does_not_outweigh_a_proof():
    policy = write_policy(background_model("time.sleep(0.03)"), ANSWERS_AT_ONCE, IN_A_THREAD)
    assert run(policy, "--fresh-replies")[1]["summary"]["latency_p95_ms"] is None


@pytest.mark.parametrize("actions", ["np.zeros((8, 7))", "np.zeros(7)", "np.random.randn(8, 7)"])
@pytest.mark.slow
def test_a_plain_timing_stub_has_its_l95_and_a_warning(actions):
    code, record = run(write_policy(infer=f"time.sleep(0.002)\nreturn {actions}"))
    assert (code, check(record, "fresh_replies")["status"]) == (0, "warn") and record["summary"]["latency_p95_ms"] >= 2
