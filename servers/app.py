"""The server: the policy on the main thread, and HTTP on another, so that health answers while the policy works."""

import faulthandler
import signal
import socket
import sys
import threading
from functools import partial
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from vlaprof import __version__
from vlaprof.common.errors import PolicyError
from vlaprof.protocols import control, wire
from vlaprof.protocols.breakdown import Look
from vlaprof.protocols.protocol import MAX_REQUEST_BYTES
from vlaprof.servers import runtime
from vlaprof.servers.held_tensors import list_held_tensors
from vlaprof.servers.infer_route import InferRoute
from vlaprof.servers.metrics import ServerMetrics
from vlaprof.servers.model_metadata import kserve_metadata, triton_configuration
from vlaprof.servers.replies import RefusedError, error_reply, log, require_ready
from vlaprof.servers.runner import PolicyRunner
from vlaprof.servers.threads import HTTP_THREAD
from vlaprof.servers.warm_up import WarmUp
from vlaprof.servers.websocket_refusal import WebSocketRefusal
from vlaprof.servers.worker import Worker

# This is far longer than any client's, so that the server never closes a connection as a request sets out on it.
_KEEP_ALIVE_S = 24 * 3600


def main() -> None:
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    spec = control.ServerSpec.model_validate_json(sys.stdin.buffer.read())
    listener = socket.socket(fileno=spec.listen_fd)
    listener.set_inheritable(False)
    runner = PolicyRunner(spec)
    worker = Worker()
    _start_http_thread(create_app(spec, runner, worker), listener, spec.api)
    runner.load()
    worker.run_forever()


def _start_http_thread(app: ASGIApp, listener: socket.socket, api: control.ServedApi) -> None:
    config = uvicorn.Config(
        app,
        # Choosing uvloop would replace the event loop policy under the policy's own code.
        loop="asyncio",
        ws="auto" if api == "openpi" else WebSocketRefusal,
        ws_max_size=MAX_REQUEST_BYTES,
        ws_per_message_deflate=False,
        # A robot that is busy, or paused in a debugger, must not lose its connection.
        ws_ping_interval=None,
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=_KEEP_ALIVE_S,
    )
    # This finishes uvicorn's imports before the policy's folder joins the import path.
    config.load()
    threading.Thread(target=uvicorn.Server(config).run, args=([listener],), name=HTTP_THREAD, daemon=True).start()


def create_app(spec: control.ServerSpec, runner: PolicyRunner, worker: Worker) -> ASGIApp:
    api = FastAPI(title="vlaprof inference server", version=__version__, openapi_url=None)
    metrics = ServerMetrics(spec.monitoring)
    infer = InferRoute(runner, worker, metrics)
    warm_up = WarmUp(runner, worker, is_needed=bool(spec.tuning.speedups) and not spec.measured)
    _add_error_handlers(api)
    _add_health_routes(api, runner)
    _add_model_routes(api, spec, runner, worker)
    _add_metrics_routes(api, metrics)
    if spec.measured:
        _add_measuring_routes(api, spec, runner, worker)
        _add_breakdown_routes(api, runner, worker)
    openpi: ASGIApp = api
    if spec.api == "openpi":
        from vlaprof.servers.openpi_route import OpenPiRoute

        openpi = OpenPiRoute(spec, runner, worker, metrics, warm_up.is_running)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        # Any web page can post to loopback, and only browsers send this header.
        if any(name == b"origin" for name, _ in scope["headers"]):
            await _refuse_a_web_page(scope, send)
        elif scope["type"] == "websocket":
            await openpi(scope, receive, send)
        elif warm_up.takes(scope["path"]):
            await warm_up(scope, receive, send)
        elif scope["path"] == wire.INFER_PATH and scope["method"] == "POST":
            await infer(scope, receive, send)
        else:
            await api(scope, receive, send)

    return app


async def _refuse_a_web_page(scope: Scope, send: Send) -> None:
    if scope["type"] == "websocket":
        log("A WebSocket was refused: it had an Origin header, as one from a web page has.")
        await send({"type": "websocket.close"})
    else:
        await error_reply(RefusedError(403, "Requests from web pages are not served.")).send(send)


def _add_error_handlers(api: FastAPI) -> None:
    @api.exception_handler(HTTPException)
    async def refuse_unknown_request(_: Request, error: HTTPException) -> Response:
        return JSONResponse({"error": error.detail}, error.status_code)

    @api.exception_handler(RefusedError)
    @api.exception_handler(PolicyError)
    async def report_error(_: Request, error: RefusedError | PolicyError) -> Response:
        reply = error_reply(error)
        return Response(reply.body, reply.status_code, media_type="application/json")


def _add_health_routes(api: FastAPI, runner: PolicyRunner) -> None:
    @api.get("/v2/health/live")
    async def live() -> dict[str, bool]:
        return {"live": True}

    @api.get("/healthz")
    async def ready_as_openpi_says_it() -> Response:
        require_ready(runner.status)
        return Response("OK\n", media_type="text/plain")

    @api.get("/v2/health/ready")
    @api.get(f"{wire.MODEL_PATH}/ready")
    async def ready() -> dict[str, bool]:
        require_ready(runner.status)
        return {"ready": True}

    @api.get(control.STATUS_PATH)
    async def status() -> control.Status:
        return runner.status


def _add_model_routes(api: FastAPI, spec: control.ServerSpec, runner: PolicyRunner, worker: Worker) -> None:
    @api.get("/v2")
    async def server_metadata() -> dict[str, Any]:
        return {
            "name": "vlaprof",
            "version": __version__,
            "extensions": ["binary_tensor_data", "model_configuration", "statistics"],
        }

    @api.get(wire.MODEL_PATH)
    async def model_metadata() -> dict[str, Any]:
        require_ready(runner.status)
        return kserve_metadata(spec, runner.status.description)

    @api.get(f"{wire.MODEL_PATH}/config")
    async def model_configuration() -> dict[str, Any]:
        require_ready(runner.status)
        return triton_configuration(spec, runner.status.description)

    @api.post(wire.RESET_PATH)
    async def reset() -> dict[str, bool]:
        require_ready(runner.status)
        await worker.call(runner.reset)
        return {"reset": runner.status.can_reset}


def _add_metrics_routes(api: FastAPI, metrics: ServerMetrics) -> None:
    @api.get("/v2/models/stats")
    @api.get(f"{wire.MODEL_PATH}/stats")
    async def model_statistics() -> dict[str, Any]:
        return {"model_stats": [{"name": wire.MODEL_NAME, "version": "1", **metrics.triton_statistics()}]}

    @api.get("/metrics")
    async def prometheus_metrics() -> Response:
        return Response(metrics.render(), media_type="text/plain; version=0.0.4; charset=utf-8")


def _add_measuring_routes(api: FastAPI, spec: control.ServerSpec, runner: PolicyRunner, worker: Worker) -> None:
    @api.get(control.RUNTIME_PATH)
    async def inspect_runtime() -> control.Runtime:
        found = await worker.call(partial(runtime.inspect_runtime, given_gpu=spec.device != "cpu"))
        return found.changed(speedups=runner.applied_speedups())

    @api.post(control.RELEASE_CACHE_PATH)
    async def release_cache() -> None:
        await worker.call(runtime.release_cache)

    @api.post(control.SEED_PATH)
    async def seed(number: int) -> None:
        await worker.call(partial(runner.seed, number))

    @api.get(control.HELD_TENSORS_PATH)
    async def held_tensors() -> control.HeldTensors:
        return await worker.call(list_held_tensors)

    @api.post(control.RESET_PEAKS_PATH)
    async def reset_peaks() -> None:
        await worker.call(runtime.reset_peaks)


def _add_breakdown_routes(api: FastAPI, runner: PolicyRunner, worker: Worker) -> None:
    @api.post(control.BREAKDOWN_PATH)
    async def choose_look(look: Look) -> None:
        await worker.call(lambda: runner.examination().choose_look(look))

    @api.get(control.BREAKDOWN_PATH, response_model=None)
    async def breakdown(median_ms: float) -> Response:
        return Response(await worker.call(lambda: runner.examination().result(median_ms).model_dump_json()))

    @api.get(f"{control.BREAKDOWN_PATH}/trace")
    async def trace(median_ms: float) -> Response:
        return Response(await worker.call(lambda: runner.examination().trace(median_ms)))
