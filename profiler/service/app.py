"""Puts the service together, and runs it."""

import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles
from filelock import FileLock, Timeout

from vlaprof import __version__
from vlaprof.common.errors import InputError
from vlaprof.common.folders import expand_home
from vlaprof.common.messages import as_key
from vlaprof.profiler.jobs.device_slots import find_slots
from vlaprof.profiler.jobs.scheduler import LocalScheduler
from vlaprof.profiler.measure.devices.nvml import open_nvml
from vlaprof.profiler.measure.own_server import listen, url_of
from vlaprof.profiler.measure.processes.interpreter import find_interpreter
from vlaprof.profiler.record.signatures import Signers
from vlaprof.profiler.service.access import TOKEN_VARIABLE, Access, AccessMiddleware, is_loopback
from vlaprof.profiler.service.api import job_routes, record_routes
from vlaprof.profiler.service.catalogue import Catalogue
from vlaprof.profiler.service.comparison_page import comparison_routes
from vlaprof.profiler.service.job import JobRequest
from vlaprof.profiler.service.job_pages import job_form_routes, job_page_routes
from vlaprof.profiler.service.job_store import JobStore
from vlaprof.profiler.service.jobs import JobQueue
from vlaprof.profiler.service.list_page import list_routes
from vlaprof.profiler.service.loop_pages import loop_routes
from vlaprof.profiler.service.policy_folder import PolicyFolder
from vlaprof.profiler.service.record_pages import record_page_routes
from vlaprof.profiler.service.refusals import answer_errors
from vlaprof.profiler.service.rendering import page
from vlaprof.profiler.service.service_metrics import ServiceCollector
from vlaprof.profiler.service.signatures import SigningScheduler, open_service_key
from vlaprof.profiler.service.trend_page import trend_routes
from vlaprof.profiler.spec.labels import ALL_SETTINGS

_SHORTEST_TOKEN = 16
_IDLE_SCAN_INTERVAL_S = 30.0
_BUSY_SCAN_INTERVAL_S = 0.05
_SCAN_BUDGET_S = 0.1


@dataclass(frozen=True, kw_only=True)
class ServiceSettings:
    address: str
    port: int
    records: Path
    policies: Path | None
    python: str | None
    devices: Sequence[str]
    host_names: Sequence[str]
    sign_key: Path | None = None
    signers: Path | None = None


def create_app(catalogue: Catalogue, jobs: JobQueue, access: Access) -> FastAPI:
    app = FastAPI(title="vlaprof", version=__version__, docs_url=None, redoc_url=None)
    app.add_middleware(AccessMiddleware, access=access)
    answer_errors(app)
    app.include_router(job_routes(jobs))
    app.include_router(record_routes(catalogue))
    app.include_router(list_routes(catalogue, jobs))
    app.include_router(record_page_routes(catalogue))
    app.include_router(trend_routes(catalogue))
    app.include_router(loop_routes(catalogue.folder))
    app.include_router(comparison_routes(catalogue))
    # The form comes first, so that the "new" of /jobs/new is not taken for a job's id.
    app.include_router(job_form_routes(jobs))
    app.include_router(job_page_routes(jobs))
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))

    @app.get("/healthz", tags=["operations"], responses={503: {"description": "The disk is full or read-only."}})
    def health(response: Response) -> dict[str, str]:
        problem = jobs.disk_problem()
        if problem:
            response.status_code = 503
            return {"status": "error", "detail": f"{problem} Queued jobs wait until that is mended."}
        return {"status": "ok"}

    @app.get("/metrics", tags=["operations"], response_class=Response)
    def metrics() -> Response:
        exposition = ServiceCollector(catalogue, jobs).render()
        return Response(exposition, media_type="text/plain; version=0.0.4; charset=utf-8")

    @app.get("/docs", include_in_schema=False)
    def describe_api(request: Request) -> Response:
        fields = {key: _describe_field(key) for key in JobRequest.model_fields}
        return page("api.html", schema=app.openapi(), fields=fields, url=request.base_url)

    return app


def _describe_field(key: str) -> str:
    if key in ALL_SETTINGS:
        return ALL_SETTINGS[key].help_text(as_key)
    return str(JobRequest.model_fields[key].description)


def serve(settings: ServiceSettings, announce: Callable[[str], None]) -> None:
    access = _access(settings)
    records = settings.records.absolute()
    python = find_interpreter(settings.python, "file") if settings.python else None
    policies = PolicyFolder(settings.policies, python)
    key = open_service_key(settings.sign_key, [records, policies.folder]) if settings.sign_key else None
    signers_file = expand_home(settings.signers).absolute() if settings.signers else None
    if signers_file:
        # It is read again whenever it changes. A bad one is refused now.
        Signers.read(signers_file)
    with ExitStack() as stack:
        state = stack.enter_context(_locked_state_folder(records))
        listener = stack.enter_context(listen(settings.address, settings.port))
        nvml = None if list(settings.devices) == ["cpu"] else stack.enter_context(open_nvml())
        store = JobStore(state / "jobs.sqlite3")
        slots = find_slots(settings.devices, nvml)
        scheduler = SigningScheduler(slots, key) if key else LocalScheduler(slots)
        jobs = JobQueue(store, scheduler, policies, records)
        catalogue = Catalogue(records, state / "digests.sqlite3", signers_file)
        unread = catalogue.listing().unread
        if unread:
            announce(f"Verifying {unread:,} records, which happens once")
            catalogue.listing(budget_s=math.inf)
        stopped = threading.Event()
        threading.Thread(target=_scan_until_stopped, args=(catalogue, stopped), name="catalogue", daemon=True).start()
        stack.callback(stopped.set)
        stack.callback(jobs.close)
        jobs.start()
        app = create_app(catalogue, jobs, access)
        config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=5)
        announce(f"Serving {records} at {url_of(listener)}")
        uvicorn.Server(config).run([listener])


def _access(settings: ServiceSettings) -> Access:
    # The token is taken out of the environment, which every policy inherits.
    token = os.environ.pop(TOKEN_VARIABLE, "").strip()
    is_open = not is_loopback(settings.address)
    if (is_open or settings.host_names) and len(token) < _SHORTEST_TOKEN:
        raise InputError(
            f"A service that others can reach runs their jobs, so it needs a token of {_SHORTEST_TOKEN} characters "
            f"or more: export {TOKEN_VARIABLE}=$(openssl rand -hex 24)"
        )
    if is_open and not settings.host_names:
        return Access(token, host_names=None)
    return Access(token or None, host_names=[name.lower() for name in settings.host_names])


@contextmanager
def _locked_state_folder(records: Path) -> Iterator[Path]:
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


def _scan_until_stopped(catalogue: Catalogue, stopped: threading.Event) -> None:
    """A request reads only a few new files, so a large copy into the folder is read here."""
    while not stopped.is_set():
        unread = catalogue.listing(budget_s=_SCAN_BUDGET_S).unread
        stopped.wait(_BUSY_SCAN_INTERVAL_S if unread else _IDLE_SCAN_INTERVAL_S)
