"""`siteblind jobs` and its subcommands."""

import json
from itertools import islice
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from siteblind.cli._options import NonNegative
from siteblind.cli._terminal import with_flags
from siteblind.status import JobState, Status

app = App(name="jobs", help="List, show and retry the gateway's jobs.", sort_key=2)

StateFolder = Annotated[Path, Parameter(env_var="SITEBLIND_STATE", help="The gateway's state folder.")]
JobName = Annotated[str, Parameter(help="Its id, or a Series Instance UID for that slide's latest job.")]
# A delivered job is listed under its slide's status.
LISTED = [str(status) for status in dict.fromkeys([*JobState, *Status]) if status != JobState.DELIVERED]


@app.default
@app.command(name="list")
def list_jobs(
    *, state: StateFolder, status: Annotated[str | None, Parameter(choices=LISTED)] = None, limit: NonNegative = 50
) -> None:
    """List jobs, the newest first.

    Args:
        status: Only jobs with this status.
        limit: At most this many; 0 for all.
    """
    from siteblind.gateway.jobs import admin

    rows = list(islice(admin.list_jobs(state, status), limit or None))
    print(f"{'created':25} {'status':10} {'site':16} {'job':68} cause")
    for row in rows:
        cause = with_flags(str(row["error"] or ""))
        print(f"{row['created']:25} {row['status']:10} {row['site']:16} {row['job']:68} {cause}".rstrip())


@app.command
def show(job: JobName, /, *, state: StateFolder) -> None:
    """Print all that is recorded of a job, as JSON."""
    from siteblind.gateway.jobs.admin import show_job

    print(with_flags(json.dumps(show_job(state, job), indent=2, ensure_ascii=False)))


@app.command
def retry(job: JobName, /, *, state: StateFolder, lost: bool = False) -> None:
    """Score and deliver a slide again.

    Args:
        lost: The job is unfinished and its worker will not come back; hand it to the others.
    """
    from siteblind.gateway.jobs.admin import retry_job

    print(retry_job(state, job, lost))


@app.command
def add(study: str, series: str, /, *, state: StateFolder, pacs: str = "") -> None:
    """Score a series that a PACS holds, by DICOMweb.

    Args:
        study: Study Instance UID.
        series: Series Instance UID.
        pacs: Its name in the config, if several have a URL.
    """
    from siteblind.gateway.jobs.admin import add_job

    print(add_job(state, study, series, pacs))


@app.command
def audit(*, state: StateFolder, out: Annotated[Path, Parameter(help="CSV file to write.")]) -> None:
    """Write the audit trail: each job with its slide, model hashes and delivered objects."""
    from siteblind.gateway.jobs.admin import write_audit_trail

    write_audit_trail(state, out)
