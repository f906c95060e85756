"""The pages of jobs: the form, the list, and each job's own."""

import hashlib
import os
import secrets
import threading
from collections import OrderedDict
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse

from vlaprof.common.errors import InputError
from vlaprof.common.messages import Message, as_key
from vlaprof.profiler.service import form_values, job_form
from vlaprof.profiler.service.errors import NoRoomError, QueueFullError
from vlaprof.profiler.service.form_values import FormValues
from vlaprof.profiler.service.job import ShownJob, State, StoredJob
from vlaprof.profiler.service.job_store import NO_LIMIT
from vlaprof.profiler.service.job_validation import validate_for_the_form
from vlaprof.profiler.service.jobs import JobQueue
from vlaprof.profiler.service.lookups import find_job
from vlaprof.profiler.service.offers import find_offers
from vlaprof.profiler.service.refusals import read_form
from vlaprof.profiler.service.rendering import page
from vlaprof.profiler.spec.labels import as_label
from vlaprof.protocols.protocol import PRECISIONS
from vlaprof.protocols.protocol_file import preset_names

_PAGE_LENGTH = 50
_REMEMBERED_FORMS = 1000
_SHOWN_LOG_BYTES = 2**16
_DOUBLE_CLICK = timedelta(seconds=0.5)


class _Submissions:
    """Queues one job for a form that a double click sends twice. Once that job has ended, the form queues another."""

    def __init__(self, jobs: JobQueue) -> None:
        self._jobs = jobs
        self._lock = threading.Lock()
        self._job_ids: OrderedDict[bytes, str] = OrderedDict()

    def submit(self, values: FormValues) -> str:
        """Returns the job's id."""
        # Only a hash is remembered, since the values may hold a secret.
        fingerprint = hashlib.sha256(repr(sorted(values.items())).encode()).digest()
        arrived = datetime.now(timezone.utc)
        with self._lock:
            earlier = self._jobs.store.get(self._job_ids.get(fingerprint, ""))
            if values.get("form_id") and earlier and _is_a_repeat(earlier, arrived):
                return earlier.id
            job = self._jobs.submit(form_values.request_from(values, self._jobs.policies), validate_for_the_form)
            self._job_ids[fingerprint] = job.id
            if len(self._job_ids) > _REMEMBERED_FORMS:
                self._job_ids.popitem(last=False)
            return job.id


def _is_a_repeat(earlier: StoredJob, arrived: datetime) -> bool:
    # A job that cannot start may have ended between the two clicks.
    return earlier.is_active or arrived - earlier.submitted < _DOUBLE_CLICK


def job_form_routes(jobs: JobQueue) -> APIRouter:
    routes = APIRouter(prefix="/jobs", include_in_schema=False)
    submissions = _Submissions(jobs)

    def submit(values: FormValues) -> Response:
        problem: str | Message
        try:
            return RedirectResponse(f"/jobs/{submissions.submit(values)}", 303)
        except InputError as error:
            problem = error.message
        except (NoRoomError, QueueFullError) as error:
            problem = str(error)
        return _form_page(jobs, form_values.values_without_secrets(values), problem)

    @routes.get("/new")
    def new_job(like: str | None = None) -> Response:
        if not like:
            return _form_page(jobs, {})
        return _form_page(jobs, form_values.values_of_request(find_job(jobs, like).request))

    @routes.post("/new")
    async def submit_job(request: Request) -> Response:
        values = form_values.values_of_form(await read_form(request))
        return await run_in_threadpool(submit, values)

    return routes


def _form_page(jobs: JobQueue, values: FormValues, problem: str | Message | None = None) -> Response:
    offers = find_offers(jobs.policies.folder)
    device_models = {min(slot.names): slot.model for slot in jobs.scheduler.slots}
    choices = {
        "policy": ["demo", *offers.policies],
        "new_policy": ["", "demo", *offers.policies],
        "protocol": ["", *offers.protocols, *preset_names()],
        "device": ["auto", *device_models],
        "precision": ["", *PRECISIONS],
        "must_keep_up": ["", "blocking", "asynchronous"],
        "stat": ["p95", "p50"],
    }
    return page(
        "job_form.html",
        422 if problem else 200,
        groups=job_form.groups(),
        values=values,
        choices=choices,
        device_models=device_models,
        suggestions={"checkpoint": offers.checkpoints, "episodes": offers.episodes},
        left_out=offers.left_out,
        folder=jobs.policies.folder,
        problem=problem,
        form_id=secrets.token_hex(8),
    )


def job_page_routes(jobs: JobQueue) -> APIRouter:
    routes = APIRouter(prefix="/jobs", include_in_schema=False)

    @routes.get("")
    def job_list(
        q: str = "", state: State | Literal[""] = "", offset: Annotated[int, Query(ge=0, lt=2**62)] = 0
    ) -> Response:
        end = offset + _PAGE_LENGTH
        # One job more than the page holds shows whether there are older ones.
        limit = NO_LIMIT if q else end + 1
        candidates = [jobs.shown(job) for job in jobs.store.newest(state or None, limit)]
        found = [job for job in candidates if _has_words(job, q)]
        older = {"q": q, "state": state, "offset": end} if len(found) > end else None
        return page(
            "jobs.html", jobs=found[offset:end], q=q, state=state, older=older, disk_problem=jobs.disk_problem()
        )

    @routes.get("/{job_id}")
    def one_job(job_id: str) -> Response:
        job = find_job(jobs, job_id)
        labels = job_form.labels()
        values = form_values.values_of_request(job.request)
        return page(
            "job.html",
            job=job,
            settings={labels.get(key, key): texts for key, texts in values.items()},
            logs=[_end_of_log(jobs.records / name) for name in job.logs],
            comparison_url=_comparison_url(job),
            disk_problem=jobs.disk_problem() if job.is_active else None,
        )

    @routes.get("/{job_id}/log/{place}")
    def whole_log(job_id: str, place: int) -> Response:
        job = find_job(jobs, job_id)
        try:
            content = (jobs.records / job.logs[place]).read_bytes()
        except (OSError, IndexError) as error:
            raise HTTPException(404, "The log is gone.") from error
        return Response(content, media_type="text/plain")

    @routes.get("/{job_id}/settings.yaml")
    def settings_file(job_id: str) -> Response:
        result = find_job(jobs, job_id).optimization
        content = _read_result_file(jobs, result.settings_file if result else None)
        return Response(content, media_type="application/yaml", headers={"Content-Disposition": "attachment"})

    @routes.get("/{job_id}/report.html")
    def report(job_id: str) -> Response:
        result = find_job(jobs, job_id).optimization
        return Response(_read_result_file(jobs, result.report_file if result else None), media_type="text/html")

    @routes.post("/{job_id}/cancel")
    def cancel_job(job_id: str) -> Response:
        jobs.cancel(find_job(jobs, job_id).id)
        return RedirectResponse(f"/jobs/{job_id}", 303)

    return routes


def _read_result_file(jobs: JobQueue, name: Path | None) -> bytes:
    if name is None:
        raise HTTPException(404, "This job has no such file.")
    try:
        return (jobs.records / name).read_bytes()
    except OSError as error:
        raise HTTPException(404, "The file is gone.") from error


def _has_words(job: ShownJob, search: str) -> bool:
    texts = [job.request.model_dump_json(exclude_defaults=True), job.result or ""]
    for cause in [job.error, *job.reasons]:
        if cause:
            texts += [cause.spelled(as_label), cause.spelled(as_key)]
    searched = " ".join(texts).casefold()
    return all(word in searched for word in search.casefold().split())


def _comparison_url(job: ShownJob) -> str | None:
    if job.verdict is None:
        return None
    query = {
        "old": job.old_record_id,
        "new": job.record_id,
        "tolerance": f"{job.request.tolerance:g}%",
        "stat": job.request.stat,
        "vary": job.request.vary,
    }
    if job.request.memory_tolerance is not None:
        query["memory_tolerance"] = job.request.memory_tolerance
    if job.request.max_action_error is not None:
        query["max_action_error"] = str(job.request.max_action_error)
    return f"/compare?{urlencode(query, doseq=True)}"


def _end_of_log(log: Path) -> str:
    try:
        with log.open("rb") as file:
            size_bytes = file.seek(0, os.SEEK_END)
            file.seek(max(0, size_bytes - _SHOWN_LOG_BYTES))
            text = file.read().decode(errors="replace")
    except OSError:
        return ""
    # The first line is the log's heading, or only a part of a line.
    _, _, rest = text.partition("\n")
    return rest
