"""The record of jobs, in DBOS's database. It is the queue, the memory of what was scored, and the audit trail."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count
from typing import Any

from dbos import DBOSClient, DBOSPortableJSONSerializer, WorkflowStatus
from sqlalchemy.exc import SQLAlchemyError

from siteblind._util.files import short_digest
from siteblind.errors import SiteblindError
from siteblind.gateway.jobs.job import Job, Outcome, Request
from siteblind.gateway.jobs.state import DATABASE_VARIABLE, State
from siteblind.status import JobState, Status

APPLICATION, VERSION = "siteblind", "1"
"""DBOS resumes only jobs of the same version, so this is the version of the format and not of the release."""
SCORE, DELIVER, ASK, NOTIFY, DESCRIBE = "score", "deliver", "ask", "notify", "describe"
"""Each names a workflow and its queue. Stored jobs refer to these names and to their steps', so none may change."""
DELIVERY, NOTICE = "-delivery", "-notice"
UNFINISHED = ["ENQUEUED", "PENDING"]
SET_ASIDE = ["ERROR", "MAX_RECOVERY_ATTEMPTS_EXCEEDED", "CANCELLED"]
PAGE = 500


class JobQueue:
    """The jobs of a series are numbered from 1, so two workers that submit the same job create it only once."""

    def __init__(self, state: State) -> None:
        try:
            self._client = DBOSClient(
                system_database_url=state.database_url,
                serializer=DBOSPortableJSONSerializer(),
                application_name=APPLICATION,
                retry_connection_errors=False,
            )
        except SQLAlchemyError as error:
            raise unreachable_database(error) from None

    def close(self) -> None:
        self._client.destroy()

    def is_reachable(self) -> bool:
        try:
            self._client.check_connection()
        except SQLAlchemyError:
            return False
        return True

    def submit(self, request: Request, number: int) -> None:
        # Each has places of its own, so that a server that is down, or a backlog of polled slides, holds up no other.
        lane = short_digest(request.model, None if request.via == "dicom" else request.pacs)
        options = {"workflow_id": _job_id(request.series, number), "queue_partition_key": lane}
        self._enqueue(SCORE, options, request.model_dump(mode="json"))

    def ask(self, pacs: str, study: str | None, series: str, again: bool) -> str:
        """Have a gateway look at a series: in the PACS if there is a `study`, or else in the inbox."""
        return self._enqueue(ASK, {}, pacs, study, series, again)

    def notify(self, job: Job) -> None:
        """Have the PACS told that the job was set aside. Asking again changes nothing."""
        self._enqueue(NOTIFY, {"workflow_id": job.id + NOTICE, "queue_partition_key": job.request.pacs}, job.id)

    def ask_for_models(self) -> str:
        return self._enqueue(DESCRIBE, {})

    def answer(self, asked: str) -> Any:
        (row,) = self._client.list_workflows(workflow_ids=[asked])
        if row.status in SET_ASIDE:
            raise SiteblindError(_problem(row))
        return row.output

    def note(self, workflow: str, cause: str) -> None:
        with suppress(SQLAlchemyError):
            self._client.update_workflow_attributes(workflow, {"delayed_by": cause})

    def resume(self, job: Job) -> None:
        self._client.resume_workflow(job.id + (DELIVERY if job.state == JobState.DELIVERING else ""))

    def history(self, series: str) -> list[Job]:
        jobs: list[Job] = []
        while job := self.get(_job_id(series, len(jobs) + 1)):
            jobs.append(job)
        return jobs

    def get(self, job: str) -> Job | None:
        rows = {
            row.workflow_id: row
            for row in self._client.list_workflows(workflow_ids=[job, job + DELIVERY, job + NOTICE])
        }
        return _job(rows[job], rows) if job in rows and rows[job].name == SCORE else None

    def newest_first(self) -> Iterator[Job]:
        until = datetime.now(UTC).isoformat()  # Or a job that arrives meanwhile would shift the pages.
        for offset in count(0, PAGE):
            rows = self._client.list_workflows(name=SCORE, sort_desc=True, limit=PAGE, offset=offset, end_time=until)
            if not rows:
                return
            sent = self._client.list_workflows(
                workflow_ids=[row.workflow_id + end for row in rows for end in (DELIVERY, NOTICE)]
            )
            by_id = {row.workflow_id: row for row in sent}
            yield from (_job(row, by_id) for row in rows)

    def unfinished(self) -> dict[str, tuple[JobState, datetime]]:
        """Return the state of each series that has an unfinished job, and the time when it reached that state."""
        rows = self._brief(name=[SCORE, DELIVER], status=UNFINISHED)
        return {_series_and_number(row.workflow_id)[0]: (_stage(row), _time(row.created_at)) for row in rows}

    def set_aside(self) -> list[str]:
        """List the jobs that were set aside and have not been followed by another job for the same series."""
        ids = [_series_and_number(row.workflow_id) for row in self._brief(name=[SCORE, DELIVER], status=SET_ASIDE)]
        later = {_job_id(series, number + 1): _job_id(series, number) for series, number in ids}
        pages = (list(later)[start : start + PAGE] for start in range(0, len(later), PAGE))
        followed = {row.workflow_id for page in pages for row in self._brief(workflow_ids=page)}
        return [job for successor, job in later.items() if successor not in followed]

    def _brief(self, **filters: Any) -> list[WorkflowStatus]:
        return self._client.list_workflows(load_input=False, load_output=False, **filters)

    def _enqueue(self, name: str, options: dict[str, Any], *arguments: object) -> str:
        named: Any = {"workflow_name": name, "queue_name": name, "app_version": VERSION, **options}
        return self._client.enqueue(named, *arguments).get_workflow_id()


def _job_id(series: str, number: int) -> str:
    return f"{series}-{number}"


def _series_and_number(workflow: str) -> tuple[str, int]:
    series, number = workflow.removesuffix(DELIVERY).split("-")
    return series, int(number)


def unreachable_database(error: Exception) -> SiteblindError:
    """Describe the failure without the library's message, which can quote the URL's password."""
    return SiteblindError(f"Cannot open the jobs database ({type(error).__name__}); check {DATABASE_VARIABLE}.")


def _job(scoring: WorkflowStatus, others: dict[str, WorkflowStatus]) -> Job:
    delivery, notice = (others.get(scoring.workflow_id + end) for end in (DELIVERY, NOTICE))
    last, outcome = delivery or scoring, scoring.output and Outcome.model_validate(scoring.output)
    assert scoring.input is not None
    return Job(
        id=scoring.workflow_id,
        state=JobState.SKIPPED if outcome and outcome.status == Status.SKIPPED else _stage(last),
        request=Request.model_validate(scoring.input["args"][0]),
        outcome=outcome,
        problem=_problem(last) if last.status != "SUCCESS" else None,
        created=_time(scoring.created_at),
        updated=_time(last.updated_at),
        worker=last.executor_id,
        has_notice=notice is not None and notice.status not in SET_ASIDE,
    )


def _stage(row: WorkflowStatus) -> JobState:
    if row.status in SET_ASIDE:
        return JobState.SET_ASIDE
    if row.name == DELIVER:
        return JobState.DELIVERED if row.status == "SUCCESS" else JobState.DELIVERING
    return JobState.QUEUED if row.status == "ENQUEUED" else JobState.SCORING


def _problem(row: WorkflowStatus) -> str | None:
    if row.status not in SET_ASIDE:
        return (row.attributes or {}).get("delayed_by")
    if row.status == "MAX_RECOVERY_ATTEMPTS_EXCEEDED":
        return "The gateway stopped again and again while it had this slide; see its log."
    return str(getattr(row.error, "message", row.error))


def _time(milliseconds: int | None) -> datetime:
    return datetime.fromtimestamp((milliseconds or 0) // 1000, UTC)
