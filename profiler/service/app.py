"""Puts the service together, with its /metrics, and runs it."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from filelock import FileLock, Timeout
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.exceptions import HTTPException

from vlaprof import __version__
from vlaprof.common.errors import InputError, VlaprofError
from vlaprof.profiler.jobs.device_slots import find_slots
from vlaprof.profiler.jobs.scheduler import LocalScheduler
from vlaprof.profiler.measure.devices.nvml import open_nvml
from vlaprof.profiler.measure.own_server import listen, url_of
from vlaprof.profiler.measure.processes.interpreter import find_interpreter
from vlaprof.profiler.metrics import ResultCollector
from vlaprof.profiler.service.access import TOKEN_VARIABLE, Access, AccessMiddleware, is_loopback
from vlaprof.profiler.service.api import job_routes, record_routes
from vlaprof.profiler.service.catalogue import Catalogue
from vlaprof.profiler.service.job_pages import job_page_routes
from vlaprof.profiler.service.job_store import JobRequest, JobStore, NoRoomError
from vlaprof.profiler.service.jobs import JobQueue
from vlaprof.profiler.service.pages import page_routes
from vlaprof.profiler.service.policy_folder import PolicyFolder
from vlaprof.profiler.service.rendering import page, refusal
from vlaprof.profiler.spec.labels import respell
from vlaprof.profiler.spec.rules import RULE_SETTINGS
from vlaprof.profiler.spec.run import SETTINGS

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


def create_app(catalogue: Catalogue, jobs: JobQueue, access: Access) -> FastAPI:
    app = FastAPI(title="vlaprof", version=__version__, docs_url=None, redoc_url=None)
    app.add_middleware(AccessMiddleware, access=access)
    for routes in (job_routes(jobs), record_routes(catalogue), page_routes(catalogue, jobs), job_page_routes(jobs)):
        app.include_router(routes)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))

    @app.get("/healthz", tags=["operations"], responses={503: {"description": "The disk is full or read-only."}})
    def health(response: Response) -> dict[str, str]:
        if problem := jobs.disk_problem():
            response.status_code = 503
            return {"status": "error", "detail": f"{problem} Queued jobs wait until that is mended."}
        return {"status": "ok"}

    @app.get("/metrics", tags=["operations"], response_class=Response)
    def metrics() -> Response:
        exposition = ServiceCollector(catalogue, jobs).render()
        return Response(exposition, media_type="text/plain; version=0.0.4; charset=utf-8")

    @app.get("/docs", include_in_schema=False)
    def describe_api(request: Request) -> Response:
        settings = SETTINGS | RULE_SETTINGS
        fields = {
            key: respell(settings[key].help, "key") if key in settings else field.description
            for key, field in JobRequest.model_fields.items()
        }
        return page("api.html", schema=app.openapi(), fields=fields, url=request.base_url)

    async def refuse(request: Request, error: Exception) -> Response:
        response = refusal(request.url.path, *_explained(error))
        response.headers.update(getattr(error, "headers", None) or {})
        return response

    for kind in (VlaprofError, NoRoomError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, refuse)
    return app


def _explained(error: Exception) -> tuple[int, str]:
    if isinstance(error, RequestValidationError):
        problems = [f"{'.'.join(map(str, each['loc'][1:])) or 'The body'}: {each['msg']}" for each in error.errors()]
        return 422, "; ".join(problems[:5])
    if isinstance(error, HTTPException):
        return error.status_code, "There is no such page." if error.detail == "Not Found" else error.detail
    if isinstance(error, VlaprofError | NoRoomError):
        return 507 if isinstance(error, NoRoomError) else 422, str(error)
    return 500, f"The service failed with {type(error).__name__}. Its own output has the cause."


def serve(settings: ServiceSettings, announce: Callable[[str], None]) -> None:
    access, records = _access(settings), settings.records.absolute()
    python = find_interpreter(settings.python, "file") if settings.python else None
    policies = PolicyFolder(settings.policies, python)
    with ExitStack() as stack:
        state = stack.enter_context(_own_state_folder(records))
        listener = stack.enter_context(listen(settings.address, settings.port))
        nvml = None if list(settings.devices) == ["cpu"] else stack.enter_context(open_nvml())
        jobs = JobQueue(
            JobStore(state / "jobs.sqlite3"), LocalScheduler(find_slots(settings.devices, nvml)), policies, records
        )
        catalogue = Catalogue(records, state / "digests.sqlite3")
        if unread := catalogue.listing().unread:
            announce(f"Verifying {unread:,} records, which happens once")
            catalogue.listing(budget_s=float("inf"))
        stopped = threading.Event()
        threading.Thread(target=_keep_up, args=(catalogue, stopped), name="catalogue", daemon=True).start()
        stack.callback(stopped.set)
        stack.callback(jobs.close)
        jobs.start()
        config = uvicorn.Config(
            create_app(catalogue, jobs, access), log_level="warning", ws="none", timeout_graceful_shutdown=5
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


class ServiceCollector(Collector):
    def __init__(self, catalogue: Catalogue, jobs: JobQueue) -> None:
        self._catalogue, self._jobs = catalogue, jobs

    def render(self) -> bytes:
        registry = CollectorRegistry()
        registry.register(self)
        return generate_latest(registry)

    def collect(self) -> Iterator[Metric]:
        listing, store = self._catalogue.listing(), self._jobs.store
        results = ResultCollector(listing.digests)
        yield from results.collect()
        for name, meaning, value in (
            ("jobs_queued", "Jobs that wait for a device.", len(store.newest("queued"))),
            ("jobs_running", "Jobs that are measuring.", len(store.newest("running"))),
            ("records", "Verified records in the folder.", len(listing.digests)),
            ("records_damaged", "Files in the folder that are not valid records.", len(listing.damaged)),
            ("series_omitted", "Older series of results that are not exported.", results.omitted),
        ):
            yield GaugeMetricFamily(f"vlaprof_{name}", meaning, value)
        yield from self._devices()

    def _devices(self) -> Iterator[Metric]:
        """Only NVML's cheap queries, since a scrape can come during a timed request."""
        slots = self._jobs.scheduler.slots
        readings: dict[tuple[str, str], list[float | None]] = {
            ("busy", "1 while a job measures on it."): [self._jobs.scheduler.is_busy(slot) for slot in slots],
            ("memory_used_bytes", "By all processes."): [slot.gpu.used_bytes() if slot.gpu else None for slot in slots],
            ("memory_capacity_bytes", "Its size."): [slot.gpu.total_bytes if slot.gpu else None for slot in slots],
        }
        for (name, meaning), values in readings.items():
            family = GaugeMetricFamily(f"vlaprof_device_{name}", meaning, labels=("id", "device"))
            for slot, value in zip(slots, values, strict=True):
                if value is not None:
                    family.add_metric((slot.device, slot.model), value)
            if family.samples:
                yield family
