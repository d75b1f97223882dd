"""What an operator does with a gateway's jobs: list, show, retry and add them, and write the audit trail."""

import math
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, date, datetime
from itertools import chain
from pathlib import Path
from typing import Any

from siteblind._util.outputs import Output, starts_with
from siteblind._util.tables import write_csv
from siteblind.errors import SiteblindError
from siteblind.gateway.jobs.inbox import Inbox, is_uid
from siteblind.gateway.jobs.job import Job
from siteblind.gateway.jobs.queue import JobQueue
from siteblind.gateway.jobs.state import State
from siteblind.status import JobState

ANSWER_S, BACKFILL_AT_ONCE = 15, 4
COLUMNS = (
    *("job", "status", "created", "updated", "worker", "pacs", "via", "site", "study", "series", "instances", "tiles"),
    *("model_name", "model_id", "adaptor_sha256", "encoder_sha256", "engine", "report", "heatmap", "picture", "error"),
    *("replaces", "replaces_study"),
)


type Row = dict[str, object]


def list_jobs(folder: Path, status: str | None = None, model: str | None = None) -> Iterator[Row]:
    """Yield a row for each waiting series and each job, the newest first. `model` is a model's id or name."""
    with _opened(folder) as jobs:
        rows = chain(_waiting(folder, jobs), map(_row, jobs.newest_first()))
        rows_of_model = (row for row in rows if model is None or model in (row["model_id"], row["model_name"]))
        yield from (row for row in rows_of_model if status in (None, row["status"]))


def show_job(folder: Path, name: str) -> Row:
    """`name` is a job's id, or a Series Instance UID for that slide's latest job."""
    with _opened(folder) as jobs:
        return next(_waiting(folder, jobs, only=name), None) or _row(_find(jobs, name))


def retry_job(folder: Path, name: str, lost: bool = False) -> str:
    """Have a finished job done again, or hand a `lost` worker's job to the others. Returns the answer."""
    with _opened(folder) as jobs:
        job = _find(jobs, name)
        if job.is_finished:
            study = job.request.study if job.request.via == "dicomweb" else None
            return _ask(jobs, job.request.pacs, study, job.request.series, again=True)
        if not lost:
            raise SiteblindError(
                f"{job.id} is {job.state}, and goes on by itself; if its worker is gone, add `lost=True`."
            )
        jobs.resume(job)
        return f"{job.id}: {JobState.QUEUED}"


def add_job(folder: Path, study: str, series: str, pacs: str = "") -> str:
    if not (is_uid(study) and is_uid(series)):
        raise SiteblindError("A UID has only digits and dots; give the study's and then the series'.")
    with _opened(folder) as jobs:
        return _ask(jobs, pacs, study, series, again=False)


def outdated_jobs(folder: Path, since: date | None) -> list[Job]:
    """List the latest job of each slide whose current score is from another model than its servers now have."""
    with _opened(folder) as jobs:
        if not (model_ids := _awaited(jobs, jobs.ask_for_models())) or None in model_ids.values():
            raise SiteblindError("It takes a running gateway, and its Triton, to tell which models are current.")
        latest = {job.request.series: job for job in reversed(list(jobs.newest_first()))}
    return [
        job
        for job in latest.values()
        if job.is_answered
        and job.outcome
        and job.outcome.model_id != model_ids.get(job.request.model or "")
        and job.created.date() >= (since or date.min)
    ]


def backfill(folder: Path, outdated: list[Job]) -> Iterator[str]:
    """Have each slide scored again, and yield the answers. A few go at a time, so that new slides do not wait."""
    with _opened(folder) as jobs:
        for request in (job.request for job in outdated):
            while len(jobs.unfinished()) >= BACKFILL_AT_ONCE:
                time.sleep(1)
            try:
                yield _ask(jobs, request.pacs, request.study, request.series, again=False, wait_s=math.inf)
            except SiteblindError as error:
                yield f"{request.series}: {error}"


def write_audit_trail(folder: Path, out: Path) -> None:
    output = Output(out.parent, "jobs", recognise=lambda path: starts_with(path, ",".join(COLUMNS[:12])))
    with _opened(folder) as jobs, output.locked(), output.replacing(out.name) as (staged,):
        write_csv(staged, COLUMNS, (list(_row(job).values()) for job in jobs.newest_first()))


def _row(job: Job) -> Row:
    outcome = job.outcome.model_dump() if job.outcome else {}
    known = job.request.model_dump() | outcome | (outcome.get("objects") or {})
    known |= {"job": job.id, "worker": job.worker, "instances": " ".join(job.request.instances)}
    known |= {"created": job.created.isoformat(), "updated": job.updated.isoformat()}
    known["status"] = outcome["status"] if job.state == JobState.DELIVERED and outcome else job.state
    if (sent := job.sent) and sent.replaces:
        known |= {"replaces": sent.replaces.instance, "replaces_study": sent.replaces.study}
    if job.has_notice:
        known["report"] = job.notice.instance
    known["error"] = job.problem or outcome.get("error")
    return {name: known.get(name) for name in COLUMNS}


def _waiting(folder: Path, jobs: JobQueue, only: str | None = None) -> Iterator[Row]:
    """Yield a row for each series that has been received and has no job yet."""
    cause = "No complete level that the model can use has arrived, or Triton has yet to answer."
    for series, instances in reversed(Inbox(State(folder).inbox).by_series().items()):
        if only in (None, series) and not jobs.history(series):
            created = datetime.fromtimestamp(int(instances[-1].received), UTC).isoformat()
            known = {"job": series, "series": series, "status": JobState.WAITING, "site": instances[0].sender}
            yield dict.fromkeys(COLUMNS) | known | {"created": created, "error": cause}


@contextmanager
def _opened(folder: Path) -> Iterator[JobQueue]:
    (state := State(folder)).require()
    with closing(JobQueue(state)) as jobs:
        yield jobs


def _find(jobs: JobQueue, name: str) -> Job:
    if not (found := jobs.get(name) or next(reversed(jobs.history(name)), None)):
        raise SiteblindError(f"There is no job or series {name}; see `siteblind jobs list`.")
    return found


def _ask(jobs: JobQueue, pacs: str, study: str | None, series: str, again: bool, wait_s: float = ANSWER_S) -> str:
    answer = _awaited(jobs, jobs.ask(pacs, study, series, again), wait_s)
    return f"{series}: {answer or 'noted; a gateway will take it up as soon as it can'}"


def _awaited(jobs: JobQueue, asked: str, wait_s: float = ANSWER_S) -> Any:
    deadline = time.monotonic() + wait_s
    while not (answer := jobs.answer(asked)) and time.monotonic() < deadline:
        time.sleep(0.2)
    return answer
