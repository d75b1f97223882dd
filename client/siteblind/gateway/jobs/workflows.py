"""Runs jobs as DBOS workflows, which go on from their last finished step after a crash."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from dbos import DBOS, DBOSPortableJSONSerializer, SetEnqueueOptions, SetWorkflowID
from pydicom import dcmread

from siteblind import metrics
from siteblind.errors import SiteblindError
from siteblind.gateway.config import Config
from siteblind.gateway.jobs import queue
from siteblind.gateway.jobs.job import Outcome, Request
from siteblind.gateway.jobs.job_scorer import JobScorer
from siteblind.gateway.jobs.retries import Retrier, safe_message
from siteblind.gateway.jobs.state import State
from siteblind.gateway.reports.commitment import Commitments
from siteblind.gateway.reports.delivery import deliver
from siteblind.scoring.runner import SLIDES_PER_MACHINE

log = logging.getLogger(__name__)
type Json = dict[str, Any]

type Answerer = Callable[[str, str | None, str, bool], str]
POLL_S = 0.5
REPORT_LAST = ("picture", "heatmap", "report")


def open_queues(state: State) -> None:
    """Makes or migrates the database, and starts no work."""
    DBOS(
        config={
            "name": queue.APPLICATION,
            "application_version": queue.VERSION,
            "executor_id": state.worker,
            "system_database_url": state.database_url,
            "serializer": DBOSPortableJSONSerializer(),
            "enable_otlp": False,
        }
    )
    try:
        DBOS.migrate(state.database_url)
    except Exception as error:  # noqa: BLE001  # Each driver has errors of its own.
        raise queue.unreachable_database(error) from None


def start_workflows(
    config: Config,
    state: State,
    jobs: queue.JobQueue,
    job_scorer: JobScorer,
    commitments: Commitments,
    answer: Answerer,
    model_ids: Callable[[], dict[str, str | None]],
) -> None:
    """Start running jobs. Delivery has its own queue, so that a PACS that is down does not stop the scoring."""

    retrier = partial(_retrier, config, jobs)

    @DBOS.workflow(name=queue.SCORE, max_recovery_attempts=config.intake.crashes - 1)
    def score(fields: Json) -> Json:
        job, request = str(DBOS.workflow_id), Request.model_validate(fields)
        found = _step(job, "examine", lambda: job_scorer.score(job, request, retrier(job)).model_dump(mode="json"))
        outcome = Outcome.model_validate(found)
        log.info("Job %s: %s.%s", job, outcome.status.replace("_", " "), f" {outcome.error}" if outcome.error else "")
        if outcome.objects:
            with SetWorkflowID(job + queue.DELIVERY), SetEnqueueOptions(queue_partition_key=request.pacs):
                DBOS.enqueue_workflow(queue.DELIVER, send, job, request.pacs, list(outcome.objects))
        return found

    @DBOS.workflow(name=queue.DELIVER, max_recovery_attempts=None)
    def send(job: str, pacs: str, kinds: list[str]) -> None:
        files = [state.outbox_file(job, kind) for kind in REPORT_LAST if kind in kinds]

        def store() -> None:
            datasets = [dcmread(file) for file in files]
            with metrics.STAGES.labels("deliver").time():
                retrier(job)(lambda: deliver(datasets, config.pacs[pacs], config.dicom.ae_title))
                retrier(job)(lambda: commitments.request(pacs, files))
            log.info("Job %s: delivered.", job)

        _step(job, "store", store)
        for file in files:
            file.unlink(missing_ok=True)

    _define_notices(config, jobs, job_scorer)
    _define_questions(answer, model_ids)
    DBOS.launch()
    # One job more than is scored at once, so that the next is at hand while a result is written.
    for name, at_once in ((queue.SCORE, SLIDES_PER_MACHINE + 1), (queue.DELIVER, 2), (queue.NOTIFY, 1)):
        DBOS.register_queue(name, partition_worker_concurrency=at_once, polling_interval_sec=POLL_S)
    for name in (queue.ASK, queue.DESCRIBE):
        DBOS.register_queue(name, worker_concurrency=4)


def _retrier(config: Config, jobs: queue.JobQueue, job: str) -> Retrier:
    return Retrier(job, config.intake.tries, partial(jobs.note, str(DBOS.workflow_id)))


def _define_notices(config: Config, jobs: queue.JobQueue, job_scorer: JobScorer) -> None:
    """Define the workflow that tells a PACS of a job that was set aside."""

    @DBOS.workflow(name=queue.NOTIFY, max_recovery_attempts=config.intake.crashes)
    def notify(name: str) -> None:
        def store() -> None:
            job, retried = jobs.get(name), _retrier(config, jobs, name)
            assert job
            datasets = list(job_scorer.notice(job, retried).values())
            retried(lambda: deliver(datasets, config.pacs[job.request.pacs], config.dicom.ae_title))
            log.info("Job %s: reported as set aside.", name)

        _step(name, "store", store)


def _define_questions(answer: Answerer, model_ids: Callable[[], dict[str, str | None]]) -> None:
    """Define the workflows through which `siteblind jobs` talks to a gateway."""

    @DBOS.workflow(name=queue.ASK)
    def ask(pacs: str, study: str | None, series: str, again: bool) -> str:
        return _step(series, "answer", lambda: Retrier(series, tries=2)(lambda: answer(pacs, study, series, again)))

    @DBOS.workflow(name=queue.DESCRIBE)
    def describe() -> dict[str, str | None]:
        return _step("describe", "models", model_ids)


def _step[Result](job: str, name: str, work: Callable[[], Result]) -> Result:
    def with_safe_errors() -> Result:
        try:
            return work()
        except Exception as error:  # noqa: BLE001  # Its text would be stored, and may quote a patient.
            log.error("Job %s cannot go on: %s", job, safe_message(error))
            raise SiteblindError(safe_message(error)) from None

    return DBOS.run_step({"name": name}, with_safe_errors)
