"""Runs jobs as DBOS workflows, which go on from their last finished step after a crash."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from dbos import DBOS, DBOSPortableJSONSerializer, SetEnqueueOptions, SetWorkflowID
from pydicom import dcmread

from siteblind import metrics
from siteblind.errors import SiteblindError
from siteblind.pacs import jobs
from siteblind.pacs.config import Config
from siteblind.pacs.delivery import deliver
from siteblind.pacs.examiner import Examiner
from siteblind.pacs.faults import Retrier, described
from siteblind.pacs.jobs import Outcome, Request
from siteblind.pacs.state import State
from siteblind.station import Station

log = logging.getLogger(__name__)
Result = TypeVar("Result")
Json = dict[str, Any]

POLL_S = 0.5
REPORT_LAST = ("picture", "heatmap", "report")


def open_queues(state: State) -> None:
    """Makes or migrates the database, and starts no work."""
    DBOS(
        config={
            "name": jobs.APPLICATION,
            "application_version": jobs.VERSION,
            "executor_id": state.worker,
            "system_database_url": state.database_url,
            "serializer": DBOSPortableJSONSerializer(),
            "enable_otlp": False,
        }
    )
    try:
        DBOS.migrate(state.database_url)
    except Exception as error:  # noqa: BLE001  # Each driver has errors of its own.
        raise jobs.unreachable_database(error) from None


def start_workflows(
    config: Config,
    state: State,
    record: jobs.Jobs,
    examiner: Examiner,
    answer: Callable[[str, str | None, str, bool], str],
) -> None:
    """Delivery has a queue of its own, so that a PACS that is down does not stop the scoring."""

    def retrier(job: str) -> Retrier:
        return Retrier(job, config.intake.tries, partial(record.note, str(DBOS.workflow_id)))

    @DBOS.workflow(name=jobs.SCORE, max_recovery_attempts=config.intake.crashes - 1)
    def score(fields: Json) -> Json:
        job, request = str(DBOS.workflow_id), Request.model_validate(fields)
        found = _step(job, "examine", lambda: examiner.examine(job, request, retrier(job)).model_dump(mode="json"))
        outcome = Outcome.model_validate(found)
        log.info("Job %s: %s.%s", job, outcome.status.replace("_", " "), f" {outcome.error}" if outcome.error else "")
        if outcome.objects:
            with SetWorkflowID(job + jobs.DELIVERY), SetEnqueueOptions(queue_partition_key=request.pacs):
                DBOS.enqueue_workflow(jobs.DELIVER, send, job, request.pacs, list(outcome.objects))
        return found

    @DBOS.workflow(name=jobs.DELIVER, max_recovery_attempts=None)
    def send(job: str, pacs: str, kinds: list[str]) -> None:
        files = [state.outbox_file(job, kind) for kind in REPORT_LAST if kind in kinds]

        def store() -> None:
            datasets = [dcmread(file) for file in files]
            with metrics.STAGES.labels("deliver").time():
                retrier(job)(lambda: deliver(datasets, config.pacs[pacs], config.dicom.ae_title))
            log.info("Job %s: delivered.", job)

        _step(job, "store", store)
        for file in files:
            file.unlink(missing_ok=True)

    @DBOS.workflow(name=jobs.ASK)
    def ask(pacs: str, study: str | None, series: str, again: bool) -> str:
        return _step(series, "answer", lambda: Retrier(series, tries=2)(lambda: answer(pacs, study, series, again)))

    DBOS.launch()
    # One job more than is scored at once, so that the next is at hand while a result is written.
    for name, at_once in ((jobs.SCORE, Station.slides_at_once + 1), (jobs.DELIVER, 2)):
        DBOS.register_queue(name, partition_worker_concurrency=at_once, polling_interval_sec=POLL_S)
    DBOS.register_queue(jobs.ASK, worker_concurrency=4)


def _step(job: str, name: str, work: Callable[[], Result]) -> Result:
    def guarded() -> Result:
        try:
            return work()
        except Exception as error:  # noqa: BLE001  # Its text would be stored, and may quote a patient.
            log.error("Job %s cannot go on: %s", job, described(error))
            raise SiteblindError(described(error)) from None

    return DBOS.run_step({"name": name}, guarded)
