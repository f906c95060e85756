"""From a server that has just been started to one that is warm, with a plan for timing it."""

import math
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

from vlaprof.loadgen.client import Greeting
from vlaprof.loadgen.probes.action_queue import ReplySize
from vlaprof.loadgen.sender import Sample, Sender
from vlaprof.profiler.measure import setups
from vlaprof.profiler.measure.freshness import find_the_origins
from vlaprof.profiler.measure.launch import LaunchRequest, Plan, Setup, Subject
from vlaprof.profiler.measure.origins import (
    Origins,
)
from vlaprof.profiler.measure.processes.file_watch import FileWatch
from vlaprof.profiler.measure.server import Server
from vlaprof.profiler.measure.sources.observations import Observations, open_observations
from vlaprof.profiler.measure.sources.route import open_route
from vlaprof.profiler.measure.sources.source import Source
from vlaprof.profiler.measure.sources.traffic import choose_traffic, refuse_a_shared_queue, warmup_rate_hz
from vlaprof.profiler.measure.warmup import (
    REQUESTS_AFTER_RELEASE,
    choose_requests,
    fit_into_the_time,
    meet_every_instruction,
    shortfall_from,
    warm_the_server_up,
    warn_of_a_long_run,
)
from vlaprof.profiler.record.readings import Launch
from vlaprof.protocols.control import resolve

_MOST_SPARES = 2
_TIME_TO_START_A_SPARE_S = 0.5


@dataclass(frozen=True)
class Prepared:
    plan: Plan
    greeting: Greeting
    source: Source


class Preparation:
    """`setup`, `readings` and `untimed` are what it has seen so far, for the record of a launch that is cut short."""

    def __init__(self, subject: Subject, request: LaunchRequest, server: Server, watch: FileWatch) -> None:
        self.server = server
        self.watch = watch
        self.setup = Setup.before_starting(subject)
        self.readings = Launch()
        self.untimed: list[Sample] = []
        self.probing_s = 0.0
        self._subject = subject
        self._request = request

    def run(self, resources: ExitStack) -> Prepared:
        """What it opens stays open until `resources` is closed."""
        began_s = self._subject.clock.now_s()
        greeting = self._wait_until_loaded()
        observations, sender = self._connect(greeting)
        resources.callback(observations.close)
        self._send_the_first_request(sender, greeting)
        origins = self._probe_and_warm_up(sender, greeting)

        workload = self.setup.workload
        traffic = choose_traffic(self._request.robots, workload.rate_hz, sender.untimed)
        # Opened only now, since a link's delay would hide a queue's quick replies from the probes.
        route = resources.enter_context(closing(open_route(self.server, workload.link)))
        sender.client = route.first_client(sender.client)
        source = Source(sender, observations, traffic, route)

        startup_s = self._subject.clock.now_s() - began_s
        requests = self._settle_the_requests(source, startup_s)
        if self.setup.protocol.warmup:
            spec = self._subject.spec
            meet_every_instruction(sender, max(spec.timeout, spec.startup_timeout), self._request.progress)
        self._end_the_load_span(sender)
        plan = replace(self._make_the_plan(source, origins, requests), startup_s=startup_s - self.probing_s)
        return Prepared(plan, greeting, source)

    def shorten(self, prepared: Prepared, requests: int) -> Plan:
        """To the first so many of the requests that were made ready."""
        source, planned = prepared.source, prepared.plan.requests
        shortened = self.readings.shortened or shortfall_from(planned, source)
        workload = self.setup.workload
        if workload.replay and requests < workload.replay.observations:
            # The episodes were chosen as a whole, and the first of them do not stand for the rest.
            shortened = shortened.changed(whole=max(shortened.whole, workload.replay.observations))
            places = [source.observations.place(index) for index in range(requests)]
            names = workload.replay.names[: 1 + max(place.episode for place in places if place)]
            workload = workload.changed(replay=workload.replay.changed(observations=requests, names=names))
        self.readings = self.readings.changed(shortened=shortened)
        self.setup = replace(self.setup, protocol=self.setup.protocol.with_values(requests=requests), workload=workload)
        ends = prepared.plan.episode_ends
        if ends:
            ends = tuple(end for end in ends if end < requests)
        return replace(prepared.plan, setup=self.setup, requests=requests, episode_ends=ends)

    def _wait_until_loaded(self) -> Greeting:
        server, progress = self.server, self._request.progress
        progress.phase("Loading the policy" if server.is_ours else "Waiting for the server")
        spares = self._subject.deployment.spares
        spares.top_up(self._spares_worth_starting(), self._subject.log)
        try:
            greeting = server.wait_until_ready(self._subject.spec.startup_timeout, progress.advance)
        finally:
            spares.pause()
        if self._request.first is None:
            for notice in server.notices:
                progress.note(notice)
        self.readings = self.readings.changed(load_s=server.load_s)
        self.setup = setups.with_description(self.setup, greeting.description, server.runtime())
        return greeting

    def _spares_worth_starting(self) -> int:
        if not self.watch.is_watching or self.setup.host.cores_within_the_quota() < 2:
            return 0
        if self._request.launches_to_come:
            return min(self._request.launches_to_come, _MOST_SPARES)
        first = self._request.first
        if first is None or self._subject.spec.launches:
            return 0
        # The run may turn out to need another launch. That is worth a spare only if it is ready when the policy is.
        return 1 if (first.readings.load_s or 0) >= _TIME_TO_START_A_SPARE_S else 0

    def _connect(self, greeting: Greeting) -> tuple[Observations, Sender]:
        asked = self._subject.deployment.protocol
        resolved = resolve(asked, greeting.description, self.server.default_inputs())
        client, sent = self.server.open_client(resolved.protocol)
        setups.require_the_asked_state(asked, sent)
        observations = open_observations(sent)
        self.setup = setups.with_inputs(self.setup, resolved.changed(protocol=sent), observations.inputs)
        sender = Sender(client, observations.inputs, self._subject.clock, self._subject.spec.timeout)
        self.untimed = sender.untimed
        return observations, sender

    def _send_the_first_request(self, sender: Sender, greeting: Greeting) -> None:
        server = self.server
        timeout_s = self._subject.spec.startup_timeout
        self._request.progress.phase("Sending the first request, which can be slow")
        # What the first request keeps, such as cuBLAS's workspace, would otherwise pin a block cached from loading.
        server.release_cache()
        sender.send_untimed(timeout_s)
        # Asked only now, because some policies move to their device on the first request.
        runtime = server.runtime()
        self.setup = replace(self.setup, runtime=runtime)
        server.require_device(runtime)
        server.require_one_gpu(runtime)
        self.setup = setups.with_first_reply(self.setup, server, sender)
        self.setup = setups.with_files(self.setup, self._subject.inventory, greeting.description, self.watch, server)

    def _probe_and_warm_up(self, sender: Sender, greeting: Greeting) -> Origins:
        first, progress = self._request.first, self._request.progress
        if first and first.plan:
            origins = replace(first.plan.origins, probes=())
        elif self._request.origins:
            origins = replace(self._request.origins, probes=())
        else:
            assert self.setup.workload.reply_shape
            size = ReplySize(self.setup.workload.reply_shape[0], self.setup.protocol.prediction_horizon)
            began_s = sender.clock.now_s()
            origins = find_the_origins(self._subject.spec, self.server, sender, greeting, size, progress)
            self.probing_s = sender.clock.now_s() - began_s
        self._settle_the_episodes(sender, greeting, origins)
        self._warm_up(sender)
        return origins

    def _settle_the_episodes(self, sender: Sender, greeting: Greeting, origins: Origins) -> None:
        if origins.queue:
            refuse_a_shared_queue(self._request.robots)
        self.setup = setups.with_episodes(self.setup, origins, greeting, self._request.robots)
        protocol = self.setup.protocol
        sender.inputs.divide_into_episodes(setups.executed(protocol, origins), protocol.episode_steps)
        sender.reset_mode = setups.reset_mode(origins, greeting)

    def _warm_up(self, sender: Sender) -> None:
        rate_hz = warmup_rate_hz(self._request.robots, self.setup.workload.rate_hz)
        allowance = self._request.allowance
        ends_s = sender.clock.now_s() + allowance.warmup_s() if allowance else math.inf
        is_steady = warm_the_server_up(sender, self.setup.protocol, rate_hz, self.watch, self._request, ends_s)
        ran_out_of_time = not is_steady and sender.clock.now_s() >= ends_s
        self.readings = self.readings.changed(steady_after_warmup=is_steady, warmup_ran_out_of_time=ran_out_of_time)

    def _end_the_load_span(self, sender: Sender) -> None:
        """From here on, the server's memory is what inference needs."""
        server = self.server
        sender.pace(warmup_rate_hz(self._request.robots, self.setup.workload.rate_hz))
        server.probe.sample(0)
        self.readings = self.readings.changed(load_memory=server.probe.end_span(server.runtime()))
        # This drops the blocks that were cached while loading and autotuning.
        server.release_cache()
        for _ in range(min(REQUESTS_AFTER_RELEASE, self.setup.protocol.warmup)):
            sender.send_untimed()
        server.reset_peaks()

    def _settle_the_requests(self, source: Source, startup_s: float) -> int:
        """Chooses the timed observations and makes them ready. Returns their number."""
        inputs = source.observations.inputs
        wanted = choose_requests(self.setup.protocol, self._request, source, startup_s)
        requests, shortened = fit_into_the_time(
            wanted, self._subject, self._request, source, startup_s - self.probing_s
        )
        self.readings = self.readings.changed(shortened=shortened)
        replay = source.observations.make_ready(requests, self._request.progress)
        source.require_ready_observations()
        warn_of_a_long_run(requests, source, self._request)
        workload = self.setup.workload.changed(robots=source.traffic.robots, replay=replay)
        if len(inputs.instructions) > 1:
            workload = workload.changed(episode_requests=inputs.episode_requests)
        protocol = self.setup.protocol.with_values(requests=requests)
        self.setup = replace(self.setup, protocol=protocol, workload=workload)
        return requests

    def _make_the_plan(self, source: Source, origins: Origins, requests: int) -> Plan:
        observations, sender = source.observations, source.sender
        if sender.reset_mode == "every_episode":
            self.readings = self.readings.changed(episode_requests=observations.episode_that_may_be_cut(requests))
        episode_ends = None
        if observations.must_stay_in_order(sender.reset_mode):
            episode_ends = tuple(index for index in range(1, requests) if sender.inputs.begins_episode(index))
        load_memory = self.readings.load_memory
        return Plan(
            setup=self.setup,
            requests=requests,
            request_s=source.request_s(sender.untimed),
            load_bytes=load_memory.needed_bytes() if load_memory else None,
            episode_ends=episode_ends,
            origins=origins,
            watch=self.watch,
        )
