"""MLPerf LoadGen's SingleStream p95 against ours, on one server with a 50 ms policy."""

import json
import sys
import tempfile
from itertools import islice
from pathlib import Path

import mlperf_loadgen as loadgen
from support import our_server

from vlaprof.loadgen.kserve import KServeClient
from vlaprof.loadgen.observations.inputs import FixedInputs
from vlaprof.loadgen.sender import Clock, Sender, send_timed
from vlaprof.profiler.record.statistics import percentile
from vlaprof.protocols.protocol_file import load_protocol

REQUESTS = 500
SAMPLES = 64


def mlperf_p95_ms(client, inputs):
    observations = [inputs.timed(index) for index in range(SAMPLES)]

    def issue(queries):
        for query in queries:
            client.infer(observations[query.index], 60)
            loadgen.QuerySamplesComplete([loadgen.QuerySampleResponse(query.id, 0, 0)])

    settings = loadgen.TestSettings()
    settings.scenario = loadgen.TestScenario.SingleStream
    settings.mode = loadgen.TestMode.PerformanceOnly
    settings.min_query_count = REQUESTS
    settings.max_query_count = REQUESTS
    settings.min_duration_ms = 0
    settings.single_stream_expected_latency_ns = 50_000_000
    system = loadgen.ConstructSUT(issue, lambda: None)
    library = loadgen.ConstructQSL(SAMPLES, SAMPLES, lambda _: None, lambda _: None)
    with tempfile.TemporaryDirectory() as folder:
        logs = loadgen.LogSettings()
        logs.log_output.outdir = folder
        logs.enable_trace = False
        loadgen.StartTestWithLogSettings(system, library, settings, logs)
        lines = Path(folder, "mlperf_log_detail.txt").read_text().splitlines()
    entries = [json.loads(line.removeprefix(":::MLLOG ")) for line in lines]
    results = {entry["key"]: entry["value"] for entry in entries}
    return results["result_95.00_percentile_latency_ns"] / 1e6


def main():
    inputs = FixedInputs(load_protocol("robotwin"))
    with our_server(sleep_ms=50) as server:
        client = KServeClient(server.connection)
        sender = Sender(client, inputs, Clock(), 60)
        for _ in range(20):
            sender.send_untimed()
        theirs_ms = mlperf_p95_ms(client, inputs)
        ours_ms = percentile([sample.request_ms for sample in islice(send_timed(sender), REQUESTS)], 95)
    print(f"p95: MLPerf LoadGen {theirs_ms:.2f} ms, vlaprof {ours_ms:.2f} ms (target: within 2% or 1 ms)")
    return 0 if abs(ours_ms - theirs_ms) <= max(1, 0.02 * theirs_ms) else 1


if __name__ == "__main__":
    sys.exit(main())
