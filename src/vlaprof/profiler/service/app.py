"""Puts the service together, and runs it."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from filelock import FileLock, Timeout

from vlaprof import __version__
from vlaprof.profiler.measure.devices.lanes import find_lanes
from vlaprof.profiler.measure.devices.nvml import open_nvml
from vlaprof.profiler.measure.processes.interpreter import find_interpreter
from vlaprof.profiler.measure.server import listen, url_of
from vlaprof.profiler.service.access import TOKEN_VARIABLE, Access, AccessMiddleware, is_loopback
from vlaprof.profiler.service.api import job_routes, record_routes
from vlaprof.profiler.service.catalogue import Catalogue
from vlaprof.profiler.service.exposition import ServiceCollector
from vlaprof.profiler.service.job_request import PolicyFolder
from vlaprof.profiler.service.jobs import JobStore
from vlaprof.profiler.service.pages import page_routes
from vlaprof.profiler.service.scheduler import Scheduler
from vlaprof.protocols.errors import InputError, VlaprofError

_SHORTEST_TOKEN = 16
_CATCH_UP_INTERVAL_S = 30.0


@dataclass(frozen=True, kw_only=True)
class ServiceSettings:
    address: str
    port: int
    records: Path
    policies: Path | None
    python: str | None
    devices: Sequence[str]
    host_names: Sequence[str]


def create_app(catalogue: Catalogue, scheduler: Scheduler, access: Access) -> FastAPI:
    app = FastAPI(title="vlaprof", version=__version__, redoc_url=None)
    app.add_middleware(AccessMiddleware, access=access)
    for routes in (job_routes(scheduler), record_routes(catalogue), page_routes(catalogue, scheduler)):
        app.include_router(routes)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))

    @app.get("/healthz", tags=["operations"])
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/metrics", tags=["operations"], response_class=Response)
    def metrics() -> Response:
        exposition = ServiceCollector(catalogue, scheduler).render()
        return Response(exposition, media_type="text/plain; version=0.0.4; charset=utf-8")

    @app.exception_handler(VlaprofError)
    async def refuse(_: Request, error: VlaprofError) -> Response:
        return _unprocessable(str(error))

    @app.exception_handler(RequestValidationError)
    async def refuse_invalid(_: Request, error: RequestValidationError) -> Response:
        problems = [f"{'.'.join(map(str, each['loc'][1:])) or 'The body'}: {each['msg']}" for each in error.errors()]
        return _unprocessable("; ".join(problems[:5]))

    return app


def _unprocessable(detail: str) -> Response:
    return JSONResponse({"detail": detail.encode(errors="backslashreplace").decode()}, 422)


def serve(settings: ServiceSettings, announce: Callable[[str], None]) -> None:
    access, records = _access(settings), settings.records.absolute()
    python = find_interpreter(settings.python, "file") if settings.python else None
    policies = PolicyFolder(settings.policies, python)
    with ExitStack() as stack:
        state = stack.enter_context(_own_state_folder(records))
        listener = stack.enter_context(listen(settings.address, settings.port))
        nvml = None if list(settings.devices) == ["cpu"] else stack.enter_context(open_nvml())
        scheduler = Scheduler(JobStore(state / "jobs.sqlite3"), find_lanes(settings.devices, nvml), policies, records)
        catalogue = Catalogue(records, state / "digests.sqlite3")
        if unread := catalogue.listing().unread:
            announce(f"Verifying {unread:,} records, which happens once")
            catalogue.listing(budget_s=float("inf"))
        stopped = threading.Event()
        threading.Thread(target=_keep_up, args=(catalogue, stopped), name="catalogue", daemon=True).start()
        stack.callback(stopped.set)
        stack.callback(scheduler.stop)
        scheduler.start()
        config = uvicorn.Config(
            create_app(catalogue, scheduler, access), log_level="warning", ws="none", timeout_graceful_shutdown=5
        )
        announce(f"Serving {records} at {url_of(listener)}")
        uvicorn.Server(config).run([listener])


def _access(settings: ServiceSettings) -> Access:
    # Taken out of the environment, which every policy inherits.
    token = os.environ.pop(TOKEN_VARIABLE, "").strip()
    is_open = not is_loopback(settings.address)
    if (is_open or settings.host_names) and len(token) < _SHORTEST_TOKEN:
        raise InputError(
            f"A service that others can reach runs their jobs, so it needs a token of {_SHORTEST_TOKEN} characters "
            f"or more: export {TOKEN_VARIABLE}=$(openssl rand -hex 24)"
        )
    host_names = [name.lower() for name in settings.host_names]
    return Access(token or None, None if is_open and not host_names else host_names)


@contextmanager
def _own_state_folder(records: Path) -> Iterator[Path]:
    state = records / ".service"
    try:
        state.mkdir(parents=True, exist_ok=True)
        lock = FileLock(state / "lock").acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"Another service already uses {records}. Stop it, or choose other --records.") from error
    except OSError as error:
        raise InputError(f"Cannot write to the folder {records}: {error.strerror}. Choose other --records.") from error
    with lock:
        yield state


def _keep_up(catalogue: Catalogue, stopped: threading.Event) -> None:
    """A request reads only a few new files, so a large copy into the folder is read here."""
    while not stopped.wait(0.05 if catalogue.listing(budget_s=0.1).unread else _CATCH_UP_INTERVAL_S):
        pass
