"""The server: the policy on the main thread, and HTTP on another, so that health answers while the policy works."""

import faulthandler
import signal
import socket
import sys
import threading
from functools import partial
from typing import Any

import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException as StarletteHTTPException
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.auto import AutoHTTPProtocol

from vlaprof import __version__
from vlaprof.common.errors import PolicyError
from vlaprof.protocols import control, wire
from vlaprof.protocols.control import ServerSpec, resolve
from vlaprof.servers import runtime
from vlaprof.servers.infer_route import InferRoute, send_error, with_direct_bodies
from vlaprof.servers.metrics import ServerMetrics
from vlaprof.servers.runner import PolicyRunner
from vlaprof.servers.worker import Worker

# Far longer than any client's, so that the server never closes a connection as a request sets out on it.
_KEEP_ALIVE_S = 24 * 3600


def main() -> None:
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    spec = ServerSpec.model_validate_json(sys.stdin.buffer.read())
    listener = socket.socket(fileno=spec.listen_fd)
    listener.set_inheritable(False)
    runner, worker = PolicyRunner(spec), Worker()
    config = uvicorn.Config(
        create_app(spec, runner, worker),
        # Choosing uvloop would replace the event loop policy under the policy's own code.
        loop="asyncio",
        http=with_direct_bodies(AutoHTTPProtocol) if spec.measured else "auto",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=_KEEP_ALIVE_S,
    )
    # Finishes uvicorn's imports before the policy's folder joins the import path.
    config.load()
    threading.Thread(target=uvicorn.Server(config).run, args=([listener],), name="http", daemon=True).start()
    runner.load()
    worker.run_forever()


def create_app(spec: control.ServerSpec, runner: PolicyRunner, worker: Worker) -> ASGIApp:
    api = FastAPI(title="vlaprof inference server", version=__version__, openapi_url=None)
    metrics = ServerMetrics()
    infer = InferRoute(runner, worker, metrics)
    _add_public_routes(api, spec, runner, worker, metrics)
    if spec.measured:
        _add_measuring_routes(api, spec, runner, worker)

    @api.exception_handler(StarletteHTTPException)
    async def refuse(_: Request, error: StarletteHTTPException) -> Response:
        return JSONResponse({"error": error.detail}, error.status_code)

    @api.exception_handler(PolicyError)
    async def report_fault(_: Request, error: PolicyError) -> Response:
        return JSONResponse({"error": str(error)}, 500)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        # Any web page can post to loopback, and only browsers send this header.
        if any(name == b"origin" for name, _ in scope["headers"]):
            await send_error(send, 403, "Requests from web pages are not served.")
        elif scope["path"] == wire.INFER_PATH and scope["method"] == "POST":
            await infer(scope, receive, send)
        else:
            await api(scope, receive, send)

    return app


def _add_public_routes(
    api: FastAPI, spec: control.ServerSpec, runner: PolicyRunner, worker: Worker, metrics: ServerMetrics
) -> None:
    def require_ready() -> None:
        if runner.status.state != "ready":
            raise HTTPException(
                503, str(runner.status.error.message) if runner.status.error else "The policy is still loading."
            )

    @api.get("/v2/health/live")
    async def live() -> dict[str, bool]:
        return {"live": True}

    @api.get("/v2/health/ready")
    @api.get(f"{wire.MODEL_PATH}/ready")
    async def ready() -> dict[str, bool]:
        require_ready()
        return {"ready": True}

    @api.get("/v2")
    async def server_metadata() -> dict[str, Any]:
        return {
            "name": "vlaprof",
            "version": __version__,
            "extensions": ["binary_tensor_data", "model_configuration", "statistics"],
        }

    @api.get(wire.MODEL_PATH)
    async def model_metadata() -> dict[str, Any]:
        require_ready()
        return _model_metadata(spec, runner.status.description)

    @api.get(f"{wire.MODEL_PATH}/config")
    async def model_configuration() -> dict[str, Any]:
        """As Triton gives it."""
        metadata = await model_metadata()
        tensors = {
            side: [
                {
                    "name": each["name"],
                    "data_type": f"TYPE_{each['datatype'].replace('BYTES', 'STRING')}",
                    "dims": each["shape"],
                }
                for each in metadata[f"{side}s"]
            ]
            for side in ("input", "output")
        }
        return {"name": wire.MODEL_NAME, "platform": "vlaprof", "max_batch_size": 0, **tensors}

    @api.get("/v2/models/stats")
    @api.get(f"{wire.MODEL_PATH}/stats")
    async def model_statistics() -> dict[str, Any]:
        return {"model_stats": [{"name": wire.MODEL_NAME, "version": "1", **metrics.triton_statistics()}]}

    @api.post(wire.RESET_PATH)
    async def reset() -> dict[str, bool]:
        require_ready()
        await worker.call(runner.reset)
        return {"reset": runner.status.can_reset}

    @api.get(control.STATUS_PATH)
    async def status() -> control.Status:
        return runner.status

    @api.get("/metrics")
    async def prometheus_metrics() -> Response:
        return Response(metrics.render(), media_type="text/plain; version=0.0.4; charset=utf-8")


def _add_measuring_routes(api: FastAPI, spec: control.ServerSpec, runner: PolicyRunner, worker: Worker) -> None:
    @api.get(control.RUNTIME_PATH)
    async def inspect_runtime() -> control.Runtime:
        return await worker.call(partial(runtime.inspect_runtime, given_gpu=spec.device != "cpu"))

    @api.post(control.RELEASE_CACHE_PATH)
    async def release_cache() -> None:
        await worker.call(runtime.release_cache)

    @api.post(control.SEED_PATH)
    async def seed(number: int) -> None:
        await worker.call(partial(runtime.seed, number))

    @api.post(control.RESET_PEAKS_PATH)
    async def reset_peaks() -> None:
        await worker.call(runtime.reset_peaks)

    @api.post(control.BREAKDOWN_PATH)
    async def choose_look(look: str) -> None:
        await worker.call(lambda: setattr(runner.examination(), "look", look))

    @api.get(control.BREAKDOWN_PATH, response_model=None)
    async def breakdown() -> Response:
        return Response(await worker.call(lambda: runner.examination().result().model_dump_json()))

    @api.get(f"{control.BREAKDOWN_PATH}/trace")
    async def trace() -> Response:
        return Response(await worker.call(lambda: runner.examination().trace()))


def _model_metadata(spec: control.ServerSpec, description: control.Description) -> dict[str, Any]:
    def tensor(name: str, datatype: str, *shape: int | None) -> dict[str, Any]:
        return {"name": name, "datatype": datatype, "shape": shape}

    protocol = resolve(spec.protocol, description, spec.default_inputs).protocol
    inputs = [
        tensor(key, wire.datatype(each.dtype), *each.sent_shape)
        for key, each in protocol.inputs().items()
        if 0 not in each.shape
    ]
    return {
        "name": wire.MODEL_NAME,
        "platform": "vlaprof",
        "inputs": [*inputs, tensor("instruction", "BYTES", 1)],
        "outputs": [tensor("actions", "FP32", -1, -1)],
    }
