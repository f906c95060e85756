"""One started server: it is loaded and warmed up, times some requests, is read, and stops."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import median
from typing import IO

import psutil

from vlaprof.common.errors import InputError, PolicyError
from vlaprof.loadgen.action_queue import (
    ReplySize,
)
from vlaprof.loadgen.episodes import ends_unlike_whole_episodes
from vlaprof.loadgen.link import EmulatedLink
from vlaprof.loadgen.link_settings import Link
from vlaprof.loadgen.observations.episodes.replay import Place, RecordedInputs
from vlaprof.loadgen.robots import Fleet, RobotSample
from vlaprof.loadgen.sender import Clock, Sample, Sender, send_timed, warm_up
from vlaprof.profiler.measure.action_sample import sample_actions
from vlaprof.profiler.measure.devices.sensors import SensorWatch
from vlaprof.profiler.measure.observations import open_inputs
from vlaprof.profiler.measure.origins import Origins
from vlaprof.profiler.measure.processes.file_watch import OPEN_COST_MS, FileWatch, WatchInTheWayError
from vlaprof.profiler.measure.progress import Progress, duration
from vlaprof.profiler.measure.server import Deployment
from vlaprof.profiler.measure.weights.inventory import Inventory, refuse_damaged
from vlaprof.profiler.measure.weights.observed import find_source_files
from vlaprof.profiler.record.readings import ActionSample, Launch, Weights
from vlaprof.profiler.record.schema import Replay, Workload
from vlaprof.profiler.record.scoring import LEAST_SCORED_REQUESTS
from vlaprof.profiler.record.statistics import percentile
from vlaprof.profiler.spec import MOST_ROBOTS, Spec
from vlaprof.protocols.breakdown import Breakdown
from vlaprof.protocols.control import Resolved, Runtime, resolve, with_reply_length

LEAST_LAUNCHES = 3
_READING_INTERVAL_S = 1.0
_LEAST_READINGS = 6
_REQUESTS_AFTER_RELEASE = 3
_LEAST_CHOSEN_REQUESTS, _MOST_CHOSEN_REQUESTS = math.ceil(LEAST_SCORED_REQUESTS / 3), 500
_LONG_RUN_S = 3600
_MOST_WATCH_SHARE, _MOST_WATCH_MS = 0.01, 0.1
_LEAST_PERIODS = 20


@dataclass(frozen=True)
class SessionPlan:
    requests: int | None = None
    """None lets the session choose."""
    later_launches: int = 0
    in_turns: bool = False
    number: int = 0
    label: str = ""
    """Names the side of an `ab`."""
    robots: int | None = None
    """In a search, how many to try."""
    first: "Session | None" = None
    """The same policy's first session. What that found out about its replies is not looked for again."""


class Session:
    """Its attributes are what it has seen so far, so that a record can be made at any moment, a fault's included."""

    def __init__(
        self,
        spec: Spec,
        deployment: Deployment,
        inventory: Inventory,
        progress: Progress,
        clock: Clock,
        plan: SessionPlan,
    ) -> None:
        self._plan = plan
        self._spec, self._deployment, self._inventory = spec, deployment, inventory
        self._progress, self._clock = progress, clock
        self.policy, self.device = deployment.policy, deployment.target.device
        self.resolved = Resolved(protocol=deployment.protocol, sources={})
        self.workload = Workload(
            api=deployment.api,
            rate_hz=spec.rate,
            link=Link.parse(spec.link) if spec.link else None,
            shared_gpu=spec.shared_gpu and deployment.target.is_gpu,
        )
        self.weights: Weights | None = None
        self.runtime, self.process_seen = Runtime(), False
        self.untimed: list[Sample] = []
        self.timed: list[Sample] = []
        self.robot_samples: list[RobotSample] = []
        self.places: list[Place] = []
        self.actions: ActionSample | None = None
        self.breakdown: Breakdown | None = None
        self.trace: bytes | None = None
        self.companion: Session | None = None
        """The other side of an `ab`, which shares the device."""
        self._launch = Launch()

    @property
    def launch(self) -> Launch:
        untimed_ms = [round(sample.request_ms, 6) for sample in self.untimed]
        first_ms, warmup_ms = next(iter(untimed_ms), None), untimed_ms[1:]
        return self._launch.changed(requests=len(self.timed), first_request_ms=first_ms, warmup_ms=warmup_ms)

    @property
    def requests(self) -> int:
        """How many timed requests it is to have."""
        return self.resolved.protocol.requests or self._plan.requests or _LEAST_CHOSEN_REQUESTS

    @property
    def request_s(self) -> float:
        """What a request has lately taken, with its wait for the schedule."""
        latest_ms = median(sample.request_ms for sample in (self.timed or self.untimed)[-3:])
        return max(latest_ms / 1e3, 1 / (self.workload.rate_hz or math.inf) / self.workload.robots)

    @contextmanager
    def running(self, log: IO[bytes], watch: FileWatch) -> Iterator[None]:
        """Inside, the server is warm, and `time` may be called."""
        self._watch, began_s = watch, self._clock.now_s()
        with ExitStack() as stack:
            self._closing = stack
            self.server = stack.enter_context(self._deployment.start(log, watch))
            with self._explained():
                self._start()
                self._warm_up()
                self._settle_length(self._clock.now_s() - began_s)
                self._decode_episodes()
            yield
            with self._explained():
                self._read()
        # Whether some readings are the server's shows only once it has gone.
        self._note(**{key: self.server.probe.recheck(getattr(self._launch, key)) for key in ("memory", "load_memory")})
        del self.sender, self._samples

    def time(self, count: int) -> None:
        with self._explained():
            if not self.timed:
                self._progress.phase("Measuring")
                self.server.probe.start_span()
                self.server.probe.sample(0)
                self._sensors = SensorWatch(
                    self._deployment.target.gpu, self.server.pid, self.companion.server.pid if self.companion else None
                )
                self._samples, self._read_s = self._send_timed(), self._clock.now_s()
            for sample in islice(self._samples, count):
                self.timed.append(sample)
                done, total = len(self.timed), self.requests
                is_due = self._clock.now_s() - self._read_s >= _READING_INTERVAL_S
                if is_due or (total - done) % math.ceil(total / _LEAST_READINGS) == 0:
                    self._sensors.sample(done)
                    self.server.probe.sample(done)
                    self._progress.advance(done, total, self._seconds_for(total - done))
                    self._read_s = self._clock.now_s()

    def _send_timed(self) -> Iterator[Sample]:
        inputs, rate_hz = self.sender.inputs, self.workload.rate_hz
        if self.workload.robots == 1 or not rate_hz:
            indexed: Iterator[tuple[int, Sample]] = enumerate(send_timed(self.sender, rate_hz))
        else:
            indexed = self._send_as_robots(rate_hz)
        for index, sample in indexed:
            self.places += [inputs.place(index)] if isinstance(inputs, RecordedInputs) else []
            yield sample

    def _send_as_robots(self, rate_hz: float) -> Iterator[tuple[int, Sample]]:
        clients = [self.server.another_client(self._link_port, False) for _ in range(self.workload.robots - 1)]
        senders = [
            self.sender,
            *(Sender(each, self.sender.inputs, self._clock, self._spec.timeout) for each in clients),
        ]
        self.sender.pace(None)
        fleet = Fleet(senders, rate_hz, self.requests, seed=self._plan.number)
        for result in self._closing.enter_context(closing(fleet.run())):
            self.robot_samples.append(result)
            yield result.index, result.sample

    def rest(self) -> None:
        """Stops the server's processes, until `wake`."""
        self.server.set_resting(True)

    def wake(self, lead_request: bool = False) -> None:
        """An untimed request first takes the cost of caches and clocks that have gone cold."""
        self.server.set_resting(False)
        if lead_request:
            with self._explained():
                self.sender.send_spare()

    def leaves_room_for_its_like(self) -> bool:
        gpu, needed_bytes = self.server.target.gpu, self._launch.load_memory and self._launch.load_memory.needed_bytes()
        if gpu and gpu.total_bytes and (used_bytes := gpu.used_bytes()) is not None:
            return (needed_bytes or 0) < gpu.total_bytes - used_bytes
        return (needed_bytes or 0) < psutil.virtual_memory().available

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except PolicyError as error:
            if self._watch.denied_privileges:
                raise WatchInTheWayError("The server needs privileges that a watched process cannot gain.") from error
            if not self.untimed:
                refuse_damaged(self._watch.opened_files(self.server.pid))
            explained = self.server.explain(error, "--timeout" if self.untimed else "--startup-timeout")
            raise PolicyError(f"{self._plan.label}{': ' * bool(self._plan.label)}{explained}") from error

    def _note(self, **readings: object) -> None:
        self._launch = self._launch.changed(**readings)

    def _start(self) -> None:
        server, timeout_s = self.server, self._spec.startup_timeout
        self._progress.phase("Loading the policy" if server.is_ours else "Waiting for the server")
        self._greeting = server.wait_until_ready(timeout_s, self._progress.advance)
        description = self._greeting.description
        for notice in () if self._plan.first else server.notices:
            self._progress.note(notice)
        self._note(load_s=server.load_s)
        self.policy = self.policy.changed(
            details=description.details, warnings=[*self.policy.warnings, *description.warnings]
        )
        self.runtime = server.runtime()
        self.sender = sender = self._make_sender()
        self.untimed = sender.untimed
        self._progress.phase(f"Sending the first request, which may take up to {timeout_s:g} s")
        # What the first request keeps, such as cuBLAS's workspace, would otherwise pin a block cached from loading.
        server.release_cache()
        sender.send_untimed(timeout_s)
        # Only now, because some policies move to their device on the first request.
        self.runtime = server.runtime()
        server.require_device(self.runtime)
        server.require_one_gpu(self.runtime)
        self.workload = self.workload.changed(request_bytes=sender.request_bytes, reply_shape=sender.validator.shape)
        self.process_seen = server.pid is not None
        if server.target.is_gpu and not server.target.gpu and self.runtime.gpu_name:
            self.device = self.device.changed(model=self.runtime.gpu_name)
        self._list_files()
        self._origins: Origins = (
            self._plan.first._origins if self._plan.first else Origins(self._greeting, self._progress)
        )
        if not self._plan.first:
            self._origins.look_for_a_queue(sender, self._reply_size())
        self._settle_episodes()

    def _make_sender(self) -> Sender:
        asked = self._deployment.protocol
        resolved = resolve(asked, self._greeting.description, self.server.default_inputs())
        client, sent = self.server.open_client(resolved.protocol)
        if asked.state_dim and sent.state_dim not in (0, asked.state_dim):
            raise InputError(
                f"state_dim is {asked.state_dim}, and the layout sends {sent.state_dim} values. Match them."
            )
        inputs = open_inputs(sent)
        if isinstance(inputs, RecordedInputs):
            self._closing.callback(inputs.close)
        self.resolved = resolved.changed(protocol=sent)
        self.workload = self.workload.changed(
            sources=resolved.sources, inputs_sha256=inputs.sha256(), own_frames=inputs.own_frames
        )
        return Sender(client, inputs, self._clock, self._spec.timeout)

    def _list_files(self) -> None:
        description, opened_files = self._greeting.description, self._watch.opened_files(self.server.pid)
        reported, overwritten = (
            [*map(Path, paths)] for paths in (description.weights, description.overwritten_weights)
        )
        self.weights = self._inventory.count(reported, opened_files, overwritten)
        opened = [*(file.path for file in opened_files.files), *map(Path, self.runtime.module_files)]
        self.policy = self.policy.changed(source_files=find_source_files(opened, self._watch.started_ns))

    def _settle_episodes(self) -> None:
        sender, size, queue = self.sender, self._reply_size(), self._origins.queue
        if queue is None:
            self.resolved = with_reply_length(self.resolved, size.actions)
        protocol, inputs, reset = self.resolved.protocol, sender.inputs, "never"
        inputs.executed = protocol.execution_horizon or size.actions
        is_recorded = isinstance(inputs, RecordedInputs)
        generated_requests = math.ceil(protocol.episode_steps / inputs.executed)
        inputs.episode_requests = inputs.whole_episodes(1) if isinstance(inputs, RecordedInputs) else generated_requests
        if queue and queue.reset_empties_it:
            reset, sender.reset_every = "every_request", 1
        elif self._greeting.can_reset:
            reset, sender.reset_every = "every_episode", inputs.episode_requests
        sender.follows_episodes = is_recorded and reset == "every_episode"
        self._note(episode_requests=sender.reset_every if reset == "every_episode" else None)
        robots_rate_hz = protocol.control_hz / inputs.executed if self._spec.robots and protocol.control_hz else None
        self.workload = self.workload.changed(
            reset=reset, sources=self.resolved.sources, rate_hz=self._spec.rate or robots_rate_hz
        )
        if queue and self._spec.robots not in (None, 1):
            raise InputError(
                "The policy answers from an action queue, which several robots would take each other's actions from. "
                "For --robots, have it return a fresh chunk for every request."
            )

    def _warm_up(self) -> None:
        least_requests, sent_before, opens_before = (
            self.resolved.protocol.warmup,
            len(self.untimed),
            self._watch.calls_seen,
        )

        def report() -> None:
            done = len(self.untimed) - sent_before
            left_s = self._seconds_for(max(0, least_requests - done) + self.requests)
            self._progress.advance(done, max(least_requests, done), left_s)
            if done == min(3, least_requests) and left_s > _LONG_RUN_S:
                self._progress.note(
                    f"This run needs about {duration(left_s)}. Fewer --requests would shorten it; "
                    f"D needs {LEAST_SCORED_REQUESTS}."
                )

        self._progress.phase("Warming up")
        # Several robots leave a server few pauses.
        rate_hz = None if self._spec.robots not in (None, 1) else self.workload.rate_hz
        self.sender.pace(rate_hz)
        self._note(steady_after_warmup=warm_up(self.sender, least_requests, report))
        if warmed_ms := [sample.request_ms for sample in self.untimed[sent_before:]]:
            cost_ms = OPEN_COST_MS * (self._watch.calls_seen - opens_before) / len(warmed_ms)
            if cost_ms > max(_MOST_WATCH_SHARE * median(warmed_ms), _MOST_WATCH_MS):
                raise WatchInTheWayError("The server opens files in every request, and watching that would slow it.")
        if not self._plan.first:
            self._origins.look_again_if_hinted(self.sender, self._reply_size())
            self._settle_episodes()
            self._origins.look_for_background_work(self.sender, self.server)
        self._settle_robots()
        self._open_link()
        self.sender.pace(rate_hz)
        self.server.probe.sample(0)
        self._note(load_memory=self.server.probe.end_span(self.server.runtime()))
        # Blocks cached while loading and autotuning are not what inference needs.
        self.server.release_cache()
        for _ in range(min(_REQUESTS_AFTER_RELEASE, least_requests)):
            self.sender.send_untimed()
        self.server.reset_peaks()

    def _settle_robots(self) -> None:
        robots = self._plan.robots or self._spec.robots or 1
        if robots == "auto":
            service_s = median(sample.request_ms for sample in self.untimed[-10:]) / 1e3
            robots = max(1, min(MOST_ROBOTS, int(1 / (self.workload.rate_hz or 1) / service_s)))
        self.workload = self.workload.changed(robots=robots)

    def _open_link(self) -> None:
        """Only now, since its delay would hide a queue's quick replies."""
        self._link_port = None
        if self.workload.link:
            link = self._closing.enter_context(closing(EmulatedLink(self.workload.link, *self.server.address)))
            self._link_port, self.sender.client = link.port, self.server.another_client(link.port, True)

    def _settle_length(self, startup_s: float) -> None:
        count, frames, inputs = self._plan.requests, self.workload.own_frames, self.sender.inputs
        if count is None and isinstance(inputs, RecordedInputs):
            # The same on every machine, so that two runs replay the same observations.
            count = inputs.whole_episodes(LEAST_SCORED_REQUESTS)
            count *= math.ceil(max(_LEAST_CHOSEN_REQUESTS, _LEAST_PERIODS * self.workload.robots) / count)
        elif count is None:
            # The dearer a launch is to start, the more it should time.
            count = min(_MOST_CHOSEN_REQUESTS, max(_LEAST_CHOSEN_REQUESTS, round(startup_s / 3 / self.request_s)))
            count = max(count, frames, _LEAST_PERIODS * self.workload.robots)
            if episode := self._launch.episode_requests:
                count = max(1, round(count / episode), math.ceil(frames / episode)) * episode
        elif LEAST_SCORED_REQUESTS <= count < frames:
            self._progress.note(f"The run has {frames} requests, so that every frame is sent.")
            count = frames
        if self._spec.robots == "auto":
            # A backlog takes some periods to show.
            count = max(
                count, _LEAST_PERIODS * self.workload.robots, 0 if self._plan.requests else LEAST_SCORED_REQUESTS
            )
        self.resolved = self.resolved.changed(protocol=self.resolved.protocol.with_values(requests=count))
        inputs.requests = count

    def _decode_episodes(self) -> None:
        if not isinstance(inputs := self.sender.inputs, RecordedInputs):
            return
        self._progress.phase("Decoding the episodes")
        inputs.prepare(self._progress.advance)
        names, last = inputs.episodes.dataset.names, inputs.places[-1].episode
        replay = Replay(
            episodes=len(names), names=names[: last + 1], observations=len(inputs.places), resized=inputs.resized()
        )
        self.workload = self.workload.changed(replay=replay)
        if self.requests >= inputs.episode_requests:
            self._note(episode_requests=None)
        # The device has been idle meanwhile.
        for _ in range(min(_REQUESTS_AFTER_RELEASE, self.resolved.protocol.warmup)):
            self.sender.send_untimed()

    def _read(self) -> None:
        if self.robot_samples:
            # This waits for the robots' last requests.
            next(self._samples, None)
            self._note(own_delay_ms=percentile([each.own_delay_ms for each in self.robot_samples], 95))
        server, surroundings = self.server, self._sensors.finish()
        self.runtime = server.runtime()
        server.require_one_gpu(self.runtime)
        can_release = server.is_ours and (not server.target.is_gpu or self.runtime.only_torch_allocates())
        self._note(
            surroundings=surroundings,
            memory=server.probe.end_span(self.runtime),
            memory_basis="released" if can_release else "held",
            gpu_arrivals=max(0, server.probe.count_arrivals() - bool(self.companion)),
            replies=self._origins.judge(self.sender, self.timed, self._reply_size(), not self.robot_samples),
        )
        if self._launch.episode_requests and not self.robot_samples:
            is_scored = len(self.timed) * (self._spec.launches or 1) >= LEAST_SCORED_REQUESTS
            unlike = ends_unlike_whole_episodes(self.sender, self.timed, is_scored, self._progress.advance)
            self._note(ends_unlike_whole_episodes=unlike)
        if not self._plan.first:
            self.actions = sample_actions(self.sender, self.server.seed, self._greeting.can_reset, self.request_s)
        # Some policies load a part only when they first need it.
        self._list_files()
        if self._spec.breakdown and not self._plan.first:
            self._progress.phase("Finding where the time and the memory go")
            self.breakdown, self.trace = server.break_down(self.sender, self.request_s, self._spec.redactor())

    def _reply_size(self) -> ReplySize:
        assert self.workload.reply_shape
        return ReplySize(self.workload.reply_shape[0], self.resolved.protocol.prediction_horizon)

    def _seconds_for(self, requests: int) -> float:
        return (requests + self._plan.later_launches * self.requests) * self.request_s * (1 + self._plan.in_turns)
