"""What an operator does with a gateway's jobs: list, show, retry and add them, and write the audit trail."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import TypeAlias

from siteblind._util.tables import write_csv
from siteblind.errors import SiteblindError
from siteblind.gateway.jobs.inbox import Inbox, is_uid
from siteblind.gateway.jobs.queue import Job, JobQueue
from siteblind.gateway.jobs.state import State
from siteblind.status import JobState

ANSWER_S = 15
COLUMNS = (
    *("job", "status", "created", "updated", "worker", "pacs", "via", "site", "study", "series", "instances", "tiles"),
    *("model_name", "model_id", "adaptor_sha256", "encoder_sha256", "engine", "report", "heatmap", "picture", "error"),
)


Row: TypeAlias = dict[str, object]


def list_jobs(folder: Path, status: str | None = None) -> Iterator[Row]:
    """Yield a row for each waiting series and each job, the newest first."""
    with _opened(folder) as jobs:
        rows = chain(_waiting(folder, jobs), map(_row, jobs.newest_first()))
        yield from (row for row in rows if status in (None, row["status"]))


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


def write_audit_trail(folder: Path, out: Path) -> None:
    with _opened(folder) as jobs:
        write_csv(out, COLUMNS, (list(_row(job).values()) for job in jobs.newest_first()))


def _row(job: Job) -> Row:
    outcome = job.outcome.model_dump() if job.outcome else {}
    known = job.request.model_dump() | outcome | (outcome.get("objects") or {})
    known |= {"job": job.id, "worker": job.worker, "instances": " ".join(job.request.instances)}
    known |= {"created": job.created.isoformat(), "updated": job.updated.isoformat()}
    known["status"] = outcome["status"] if job.state == JobState.DELIVERED and outcome else job.state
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


def _ask(jobs: JobQueue, pacs: str, study: str | None, series: str, again: bool) -> str:
    asked, deadline = jobs.ask(pacs, study, series, again), time.monotonic() + ANSWER_S
    while not (answer := jobs.answer(asked)) and time.monotonic() < deadline:
        time.sleep(0.2)
    return f"{series}: {answer or 'noted; a gateway will take it up as soon as it can'}"
