"""The pages of jobs: the form, the list, and each job's own."""

import os
import secrets
import threading
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse

from vlaprof.common.errors import InputError
from vlaprof.profiler.service import job_form
from vlaprof.profiler.service.job_store import Job, NoRoomError, QueueFullError, State
from vlaprof.profiler.service.jobs import JobQueue
from vlaprof.profiler.service.offers import find_offers
from vlaprof.profiler.service.rendering import page
from vlaprof.profiler.spec.labels import respell
from vlaprof.protocols.protocol import PRECISIONS
from vlaprof.protocols.protocol_file import preset_names

_PAGE_LENGTH, _REMEMBERED_FORMS = 50, 1000
_SHOWN_LOG_BYTES = 2**16


def job_page_routes(jobs: JobQueue) -> APIRouter:
    routes = APIRouter(prefix="/jobs", include_in_schema=False)
    submitted, submitting = OrderedDict[str, str](), threading.Lock()

    def job_of(job_id: str) -> Job:
        if (job := jobs.store.get(job_id)) is None:
            raise HTTPException(404, "There is no such job.")
        return jobs.shown(job)

    def form(values: dict[str, list[str]], problem: str | None = None) -> Response:
        offers = find_offers(jobs.policies.folder)
        choices = {
            "policy": ["demo", *offers.policies],
            "new_policy": ["", "demo", *offers.policies],
            "protocol": ["", *offers.protocols, *preset_names()],
            "device": ["auto", *(min(slot.names) for slot in jobs.scheduler.slots)],
            "precision": ["", *PRECISIONS],
            "stat": ["p95", "p50"],
        }
        return page(
            "job_form.html",
            422 if problem else 200,
            groups=job_form.groups(),
            values=values,
            choices=choices,
            names={min(slot.names): f"{min(slot.names)}: {slot.model}" for slot in jobs.scheduler.slots},
            suggestions={"checkpoint": offers.checkpoints, "episodes": offers.episodes},
            folder=jobs.policies.folder,
            problem=problem,
            form_id=secrets.token_hex(8),
        )

    def submit(values: dict[str, list[str]]) -> Response:
        # A double click sends one form twice.
        with submitting:
            if (sent := repr(sorted(values.items()))) not in submitted or not values.get("form_id"):
                try:
                    submitted[sent] = jobs.submit(job_form.request_from(values), job_form.refuse_the_hopeless).id
                except (InputError, NoRoomError, QueueFullError) as error:
                    return form(values, respell(str(error), "label"))
                if len(submitted) > _REMEMBERED_FORMS:
                    submitted.popitem(last=False)
            return RedirectResponse(f"/jobs/{submitted[sent]}", 303)

    @routes.get("")
    def job_list(q: str = "", state: State | Literal[""] = "", offset: Annotated[int, Query(ge=0)] = 0) -> Response:
        found = [jobs.shown(job) for job in jobs.store.newest(state or None, -1 if q else offset + _PAGE_LENGTH + 1)]
        texts = (
            f"{job.request.model_dump_json(exclude_defaults=True)} {job.error} {job.result}".casefold() for job in found
        )
        found = [
            job for job, text in zip(found, texts, strict=True) if all(word in text for word in q.casefold().split())
        ]
        shown, has_more = found[offset : offset + _PAGE_LENGTH], len(found) > offset + _PAGE_LENGTH
        older = {"q": q, "state": state, "offset": offset + _PAGE_LENGTH} if has_more else None
        return page("jobs.html", jobs=shown, q=q, state=state, older=older, disk_problem=jobs.disk_problem())

    @routes.get("/new")
    def new_job(like: str | None = None) -> Response:
        return form(job_form.values_from(job_of(like).request) if like else {})

    @routes.post("/new")
    async def submit_job(request: Request) -> Response:
        return await run_in_threadpool(submit, job_form.values_of(await request.form()))

    @routes.get("/{job_id}")
    def one_job(job_id: str) -> Response:
        job = job_of(job_id)
        labels = {field.key: field.label for _, fields in job_form.groups() for field in fields}
        settings = {labels.get(key, key): texts for key, texts in job_form.values_from(job.request).items()}
        logs = [_end_of(jobs.records / name) for name in job.logs]
        return page(
            "job.html", job=job, settings=settings, logs=logs, disk_problem=job.is_active and jobs.disk_problem()
        )

    @routes.get("/{job_id}/log/{place}")
    def whole_log(job_id: str, place: int) -> Response:
        with suppress(OSError, IndexError):
            return Response((jobs.records / job_of(job_id).logs[place]).read_bytes(), media_type="text/plain")
        raise HTTPException(404, "The log is gone.")

    @routes.post("/{job_id}/cancel")
    def cancel_job(job_id: str) -> Response:
        jobs.cancel(job_of(job_id).id)
        return RedirectResponse(f"/jobs/{job_id}", 303)

    return routes


def _end_of(log: Path) -> str:
    with suppress(OSError), log.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _SHOWN_LOG_BYTES))
        return file.read().decode(errors="replace").partition("\n")[2]
    return ""
