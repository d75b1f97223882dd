"""Puts the gateway together. It has no orderly way to stop, as every step must survive a kill anyway."""

import gc
import logging
import time
import warnings
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, as_completed
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

from sqlalchemy.exc import SQLAlchemyError

from siteblind import metrics
from siteblind._util.files import sweep_parts
from siteblind.errors import SiteblindError
from siteblind.gateway import monitoring
from siteblind.gateway.config import Config
from siteblind.gateway.intake.fetcher import PacsFetcher
from siteblind.gateway.intake.inbox_scanner import InboxScanner
from siteblind.gateway.intake.on_request import OnRequest
from siteblind.gateway.intake.poller import PacsPoller
from siteblind.gateway.intake.query import QueryClient
from siteblind.gateway.intake.receiver import Receiver
from siteblind.gateway.jobs.job_scorer import JobScorer
from siteblind.gateway.jobs.model_client import ModelClient
from siteblind.gateway.jobs.planner import Planner
from siteblind.gateway.jobs.queue import JobQueue
from siteblind.gateway.jobs.state import DAY_S, State, remove_older
from siteblind.gateway.jobs.workflows import open_queues, start_workflows
from siteblind.gateway.monitoring import Checks, start_monitoring
from siteblind.gateway.periodic import PeriodicTask
from siteblind.gateway.reports.commitment import Commitments
from siteblind.scoring.runner import TritonStarter
from siteblind.status import JobState
from siteblind.triton.connection import Connection

log = logging.getLogger(__name__)

SCAN_S, NOTICE_S, TIDY_S = 0.5, 3, 60
ABANDONED_S = 180
"""A partly received file is removed after three times the wait for a silent sender."""
STUCK_S = 900
OWN_TRITONS = ExitStack()  # This is never closed. Their supervisors stop them when the process ends.


def run_gateway(config: Config, own_triton: Callable[[Path | None], TritonStarter]) -> int:
    """Run until stopped, and return the exit status. `own_triton` describes the Triton for a model folder.

    The caller must then end the process at once, without clean-up. Closing the tilers or the connections under a
    running job would look like a failure of its slide.
    """
    _check_setup(config)
    (state := State(config.state)).claim()
    models = config.models.items()
    own = {
        name: OWN_TRITONS.enter_context(own_triton(model.folder).start()) for name, model in models if not model.servers
    }
    connections = {
        name: Connection(model.servers or own[name].address, model.tls.files if model.tls else None, urgent=True)
        for name, model in models
    }
    service = Gateway(config, state, connections)
    try:
        service.start()
        gc.freeze()  # pynetdicom collects twice a minute, and would stall every thread to walk the libraries' objects.
        # Only a signal, or the error of a Triton that is gone for good, ends this wait.
        next(as_completed([Future[None](), *(triton.stopped for triton in own.values())])).result()
    except SystemExit, KeyboardInterrupt:
        log.info("Stopped. Unfinished jobs go on at the next start.")
    except SiteblindError as error:
        log.error("error: %s", error)
        return 1
    return 0


def _check_setup(config: Config) -> None:
    """Refuses a missing secret or a bad certificate now, and not when the first result is due."""
    config.require_way_in()
    for pacs in config.pacs.values():
        if pacs.url:
            pacs.web()
        if pacs.dicom_tls:
            pacs.dicom_tls.files.client_context()


class Gateway:
    def __init__(self, config: Config, state: State, connections: dict[str, Connection]) -> None:
        warnings.simplefilter("ignore")  # DICOM libraries warn of a name by quoting it.
        open_queues(state)
        self._config, self._state, self._jobs = config, state, JobQueue(state)
        self._models = {name: ModelClient(connection) for name, connection in connections.items()}
        self._planner = Planner(config, self._jobs, self._models)
        self._inbox = InboxScanner(config, state, self._jobs, self._planner)
        self._receiver, self._commitments = Receiver(config, state, self._room), Commitments(config, state.uncommitted)
        self._webs = {
            name: PacsPoller(config, name, self._jobs, self._planner) for name, pacs in config.pacs.items() if pacs.url
        }
        queries = {name: QueryClient(config, name, self._receiver.handlers) for name in config.pacs.keys() - self._webs}
        self._on_request = OnRequest(state, self._jobs, self._planner, self._inbox, self._webs, queries)
        self._scanning, self._reported = PeriodicTask("The inbox", self._inbox.scan, SCAN_S), set[str]()
        polls = {name: web.poll for name, web in self._webs.items()}
        polls |= {name: PacsFetcher(name, each, state, self._jobs, self._room).poll for name, each in queries.items()}
        self._polling = {
            name: PeriodicTask(f"Polling {name}", polls[name], pacs.poll_s)
            for name, pacs in config.pacs.items()
            if pacs.poll_s
        }

    def start(self) -> None:
        config = self._config
        for site in {*config.pacs_of_sender, *self._webs, *(rule.site for rule in config.rules if rule.site)}:
            metrics.declare_site(site)
        if config.dicom.port:
            self._receiver.listen(self._commitments)
        checks: dict[str, Checks] = {
            "/healthz": self._health,
            "/readyz": self._readiness,
            "/readyz/intake": self._intake,
        }
        start_monitoring(config.monitoring, checks, self._refresh_gauges)
        scorer = JobScorer(
            config, self._state, self._models, lambda job: self._webs[job.pacs].headers(job.study, job.series)
        )
        answers = self._on_request.answer, self._planner.model_ids
        start_workflows(config, self._state, self._jobs, scorer, self._commitments, *answers)
        chores = (
            PeriodicTask("Tidying", self._tidy, TIDY_S),
            PeriodicTask("Reporting what was set aside", self._report_set_aside, NOTICE_S),
            PeriodicTask("Storage commitment", self._commitments.follow_up, TIDY_S),
        )
        for task in (self._scanning, *chores, *self._polling.values()):
            task.start()
        listener, http = config.dicom, f"http://{config.monitoring.host}:{config.monitoring.port}"
        receiving = f"{listener.ae_title} at {listener.host}:{listener.port}" if listener.port else "no DICOM port"
        log.info("Ready: %s; health and metrics at %s/readyz and /metrics", receiving, http)

    def _tidy(self) -> None:
        """Remove expired files, and the outbox files of finished jobs. A job that is retried makes its objects anew."""
        remove_older(self._state.incoming, ABANDONED_S, "*.dcm")
        remove_older(self._state.results, self._config.retention.results_days * DAY_S)
        for path, owner in self._state.outbox_files().items():
            if (job := self._jobs.get(owner)) and job.is_finished:
                path.unlink(missing_ok=True)
        for folder in (self._state.outbox, self._state.results, self._state.uncommitted):
            sweep_parts(folder)

    def _report_set_aside(self) -> None:
        for name in set(self._jobs.set_aside()) - self._reported:
            if (job := self._jobs.get(name)) and job.needs_notice:
                self._jobs.notify(job)
            self._reported.add(name)

    def _room(self) -> float:
        return self._state.free_bytes() - self._config.intake.min_free_gb * 1e9

    def _health(self) -> dict[str, bool]:
        return {"sweeping": time.monotonic() - self._scanning.last_round < STUCK_S}

    def _intake(self) -> dict[str, bool]:
        """Check only the disk, because slides can be taken in while Triton and the database are down."""
        return {"disk": self._room() > 0}

    def _readiness(self) -> dict[str, bool]:
        models = {f"model {name}": model.fault() is None for name, model in self._models.items()}
        polling = {f"polling {name}": task.fault is None for name, task in self._polling.items()}
        return {**self._intake(), "database": self._jobs.is_reachable(), **models, **polling}

    def _refresh_gauges(self) -> None:
        monitoring.UNCOMMITTED.set(self._commitments.count())
        monitoring.FREE.set(max(0, self._room()))
        for check, passes in self._readiness().items():
            monitoring.READY.labels(check).set(passes)
        try:
            unfinished, set_aside = self._jobs.unfinished().values(), len(self._jobs.set_aside())
        except SQLAlchemyError:
            return
        counts = Counter(state for state, _ in unfinished)
        counts.update({JobState.WAITING: self._inbox.waiting, JobState.SET_ASIDE: set_aside})
        for state in set(JobState) - {JobState.DELIVERED, JobState.SKIPPED}:
            monitoring.JOBS.labels(state).set(counts[state])
        ages = [(datetime.now(UTC) - since).total_seconds() for _, since in unfinished]
        monitoring.OLDEST.set(max([self._inbox.unexamined_s, *ages]))
