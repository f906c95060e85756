"""Keeps clients away while `host` sends the first requests, in which the speed-ups are applied."""

from starlette.types import Receive, Scope, Send

from vlaprof.common.errors import PolicyError
from vlaprof.protocols import control, wire
from vlaprof.servers.infer_route import InferRoute
from vlaprof.servers.metrics import ServerMetrics
from vlaprof.servers.replies import JSON_HEADERS, RefusedError, Reply, error_reply
from vlaprof.servers.runner import PolicyRunner
from vlaprof.servers.worker import Worker

_INFER_PATH = f"{control.WARM_UP_PATH}/infer"
_RESET_PATH = f"{control.WARM_UP_PATH}/reset"
_CLIENTS_PATHS = (wire.INFER_PATH, wire.RESET_PATH, f"{wire.MODEL_PATH}/ready", "/v2/health/ready", "/healthz")


class WarmUp:
    """It ends with the reset that follows those requests."""

    def __init__(self, runner: PolicyRunner, worker: Worker, is_needed: bool) -> None:
        self._runner = runner
        self._worker = worker
        self._is_running = is_needed
        # Metrics that nobody reads, so that minutes of compiling do not count among the robots' requests.
        self._infer = InferRoute(runner, worker, ServerMetrics())

    def is_running(self) -> bool:
        return self._is_running

    def takes(self, path: str) -> bool:
        return self._is_running and path in (_INFER_PATH, _RESET_PATH, *_CLIENTS_PATHS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = (scope["method"], scope["path"])
        if request == ("POST", _INFER_PATH):
            await self._infer(scope, receive, send)
        elif request == ("POST", _RESET_PATH):
            reply = await self._finish()
            await reply.send(send)
        else:
            await error_reply(RefusedError(503, "The policy is still loading, or warming up.")).send(send)

    async def _finish(self) -> Reply:
        try:
            await self._worker.call(self._runner.reset)
        except PolicyError as error:
            return error_reply(error)
        self._is_running = False
        return Reply(200, JSON_HEADERS, b"{}")
