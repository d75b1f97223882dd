"""`siteblind jobs` and its subcommands."""

import json
from datetime import date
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
    *,
    state: StateFolder,
    status: Annotated[str | None, Parameter(choices=LISTED)] = None,
    model: str | None = None,
    limit: NonNegative = 50,
) -> None:
    """List jobs, the newest first.

    Args:
        status: Only jobs with this status.
        model: Only jobs that were scored by the model of this id or name, each with its report's UID.
        limit: At most this many; 0 for all.
    """
    from siteblind.gateway.jobs import admin

    rows = list(islice(admin.list_jobs(state, status, model), limit or None))
    print(f"{'created':25} {'status':10} {'site':16} {'job':68} {'report' if model else 'cause'}")
    for row in rows:
        cause = with_flags(str(row["report" if model else "error"] or ""))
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
    """Fetch and score a series that a PACS holds.

    Args:
        study: Study Instance UID.
        series: Series Instance UID.
        pacs: Its name in the config, if there are several.
    """
    from siteblind.gateway.jobs.admin import add_job

    print(add_job(state, study, series, pacs))


@app.command
def backfill(*, state: StateFolder, since: date | None = None, yes: bool = False) -> None:
    """Count the slides whose score is from an earlier model and, with --yes, score and report them again.

    Args:
        since: Only slides that were last scored on this day (YYYY-MM-DD) or later.
        yes: Do it. If this is stopped, running it again goes on with the rest.
    """
    from siteblind.gateway.jobs import admin

    outdated = admin.outdated_jobs(state, since)
    advice = "" if yes or not outdated else " Add --yes to fetch each again and send it a new report."
    print(f"Slides with a score from another model than the current one: {len(outdated):,}.{advice}", flush=True)
    for answer in admin.backfill(state, outdated if yes else []):
        print(with_flags(answer), flush=True)


@app.command
def audit(*, state: StateFolder, out: Annotated[Path, Parameter(help="CSV file to write.")]) -> None:
    """Write the audit trail: each job with its slide, model hashes and delivered objects."""
    from siteblind.gateway.jobs.admin import write_audit_trail

    write_audit_trail(state, out)
