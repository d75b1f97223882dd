"""`jobs`: the gateway's queue and audit trail."""

import json
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import App, Parameter, validators

from siteblind.errors import SiteblindError

if TYPE_CHECKING:
    from siteblind.pacs.jobs import Job, Jobs

app = App(name="jobs", help="List, show and retry the gateway's jobs.", sort_key=2)
StateFolder = Annotated[Path, Parameter(env_var="SITEBLIND_STATE", help="The gateway's state folder.")]
Status = Literal["waiting", "queued", "scoring", "delivering", "scored", "no_tissue", "failed", "skipped", "set_aside"]
ANSWER_S = 15


@app.default
@app.command(name="list")
def list_jobs(
    *,
    state: StateFolder,
    status: Status | None = None,
    limit: Annotated[int, Parameter(validator=validators.Number(gte=0))] = 50,
) -> None:
    """List jobs, the newest first.

    Parameters
    ----------
    status
        Only jobs with this status.
    limit
        At most this many; 0 for all.
    """
    with _opened(state) as jobs:
        rows = (
            row
            for row in chain(_waiting(state, jobs), map(_row, jobs.newest_first()))
            if status in (None, row["status"])
        )
        print(f"{'created':25} {'status':10} {'site':16} {'job':68} cause")
        for row in islice(rows, limit or None):
            print(
                f"{row['created']:25} {row['status']:10} {row['site']:16} {row['job']:68} {row['error'] or ''}".rstrip()
            )


@app.command
def show(job: str, /, *, state: StateFolder) -> None:
    """Print all that is recorded of a job, as JSON.

    Parameters
    ----------
    job
        Its id, or a Series Instance UID for that slide's latest job.
    """
    with _opened(state) as jobs:
        waiting = next(_waiting(state, jobs, only=job), None)
        print(json.dumps(waiting or _row(_find(jobs, job)), indent=2, ensure_ascii=False))


@app.command
def retry(job: str, /, *, state: StateFolder, lost: bool = False) -> None:
    """Score and deliver a slide again.

    Parameters
    ----------
    job
        Its id, or a Series Instance UID for that slide's latest job.
    lost
        The job is unfinished and its worker will not come back; hand it to the others.
    """
    with _opened(state) as jobs:
        found = _find(jobs, job)
        if found.is_finished:
            request = found.request
            _ask(jobs, request.pacs, request.study if request.via == "dicomweb" else None, request.series, again=True)
        elif lost:
            jobs.resume(found)
            print(f"{found.id}: queued")
        else:
            raise SiteblindError(
                f"{found.id} is {found.state}, and goes on by itself; if its worker is gone, add --lost."
            )


@app.command
def add(study: str, series: str, /, *, state: StateFolder, pacs: str = "") -> None:
    """Score a series that a PACS holds, by DICOMweb.

    Parameters
    ----------
    study
        Study Instance UID.
    series
        Series Instance UID.
    pacs
        Its name in the config, if several have a URL.
    """
    from siteblind.pacs.inbox import is_uid

    if not (is_uid(study) and is_uid(series)):
        raise SiteblindError("A UID has only digits and dots; give the study's and then the series'.")
    with _opened(state) as jobs:
        _ask(jobs, pacs, study, series, again=False)


@app.command
def audit(*, state: StateFolder, out: Path) -> None:
    """Write the audit trail: each job with its slide, model hashes and delivered objects.

    Parameters
    ----------
    out
        CSV file to write.
    """
    from siteblind.files import atomic_files
    from siteblind.spreadsheet import write_csv

    with _opened(state) as jobs, atomic_files(out) as (staged,):
        write_csv(staged, COLUMNS, ([row[name] for name in COLUMNS] for row in map(_row, jobs.newest_first())))


COLUMNS = (
    *("job", "status", "created", "updated", "worker", "pacs", "via", "site", "study", "series", "instances", "tiles"),
    *("model_name", "model_id", "adaptor_sha256", "encoder_sha256", "engine", "report", "heatmap", "picture", "error"),
)


def _row(job: "Job") -> dict[str, object]:
    outcome = job.outcome.model_dump() if job.outcome else {}
    known = {
        **job.request.model_dump(),
        **outcome,
        **(outcome.get("objects") or {}),
        "job": job.id,
        "status": outcome["status"] if job.state == "delivered" and outcome else job.state,
        "created": job.created.isoformat(),
        "updated": job.updated.isoformat(),
        "worker": job.worker,
        "instances": " ".join(job.request.instances),
        "error": job.problem or outcome.get("error"),
    }
    return {name: known.get(name) for name in COLUMNS}


def _waiting(folder: Path, jobs: "Jobs", only: str | None = None) -> Iterator[dict[str, object]]:
    """Series that have been received and have no job yet."""
    from siteblind.pacs.inbox import Inbox
    from siteblind.pacs.state import State

    cause = "No complete level that the model can use has arrived, or Triton has yet to answer."
    for series, instances in reversed(Inbox(State(folder).inbox).by_series().items()):
        if only in (None, series) and not jobs.knows(series):
            created = datetime.fromtimestamp(int(instances[-1].received), UTC).isoformat()
            known = {"job": series, "series": series, "status": "waiting", "site": instances[0].sender}
            yield dict.fromkeys(COLUMNS) | known | {"created": created, "error": cause}


@contextmanager
def _opened(folder: Path) -> Iterator["Jobs"]:
    from siteblind.pacs.jobs import Jobs
    from siteblind.pacs.state import State

    (state := State(folder)).require()
    with closing(Jobs(state)) as jobs:
        yield jobs


def _find(jobs: "Jobs", name: str) -> "Job":
    if not (found := jobs.get(name) or next(reversed(jobs.history(name)), None)):
        raise SiteblindError(f"There is no job or series {name}; see `siteblind jobs list`.")
    return found


def _ask(jobs: "Jobs", pacs: str, study: str | None, series: str, again: bool) -> None:
    asked, deadline = jobs.ask(pacs, study, series, again), time.monotonic() + ANSWER_S
    while not (answer := jobs.answer(asked)) and time.monotonic() < deadline:
        time.sleep(0.2)
    print(f"{series}: {answer or 'noted; a gateway will take it up as soon as it can'}")
