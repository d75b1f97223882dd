"""Puts the gateway together. It has no orderly way to stop, as every step must survive a kill anyway."""

import time
import warnings
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime

from sqlalchemy.exc import SQLAlchemyError

from siteblind import metrics
from siteblind.errors import SiteblindError
from siteblind.files import sweep_parts
from siteblind.listening import require_protection
from siteblind.pacs import gauges
from siteblind.pacs.chores import Chore
from siteblind.pacs.config import Config
from siteblind.pacs.examiner import Examiner
from siteblind.pacs.feeds import InboxFeed, WebFeed
from siteblind.pacs.inbox import Inbox
from siteblind.pacs.jobs import Jobs
from siteblind.pacs.models import ServedModel
from siteblind.pacs.monitoring import Checks, start_monitoring
from siteblind.pacs.planner import Planner
from siteblind.pacs.receiver import start_receiver
from siteblind.pacs.state import DAY_S, State, remove_older
from siteblind.pacs.workflows import open_queues, start_workflows
from siteblind.triton.connection import Connection

SWEEP_S, TIDY_S = 0.5, 60
ABANDONED_S = 180
"""Three times as long as a silent sender is waited for."""
STUCK_S = 900


def check_setup(config: Config) -> None:
    """Refuses a missing secret or a bad certificate now, and not when the first result is due."""
    if not (config.dicom.port or any(pacs.url for pacs in config.pacs.values())):
        raise SiteblindError("No slide could reach this gateway; give --dicom-port, or a PACS with a `url`.")
    if config.dicom.port:
        require_protection(
            config.dicom.host, config.dicom.tls.files if config.dicom.tls else None, config.dicom.insecure
        )
    for pacs in config.pacs.values():
        if pacs.url:
            pacs.web()
        if pacs.dicom_tls:
            pacs.dicom_tls.files.client_context()


class Gateway:
    def __init__(self, config: Config, state: State, connections: dict[str, Connection]) -> None:
        warnings.simplefilter("ignore")  # DICOM libraries warn of a name by quoting it.
        open_queues(state)
        self._config, self._state, self._jobs = config, state, Jobs(state)
        self._models = {name: ServedModel(connection) for name, connection in connections.items()}
        self._planner = Planner(config, self._jobs, self._models)
        self._inbox = InboxFeed(config, Inbox(state.inbox), self._jobs, self._planner)
        self._webs = {
            name: WebFeed(config, name, self._jobs, self._planner) for name, pacs in config.pacs.items() if pacs.url
        }
        self._sweeping = Chore("The inbox", self._inbox.sweep, SWEEP_S)
        self._polling = {
            name: Chore(f"Polling {name}", self._webs[name].poll, pacs.poll_s)
            for name, pacs in config.pacs.items()
            if pacs.poll_s
        }

    def start(self) -> None:
        config = self._config
        for site in {*config.pacs_of_sender, *self._webs, *(rule.site for rule in config.rules if rule.site)}:
            metrics.declare_site(site)
        if config.dicom.port:
            start_receiver(config, self._state, lambda: self._room() > 0)
        checks: dict[str, Checks] = {
            "/healthz": self._health,
            "/readyz": self._readiness,
            "/readyz/intake": self._intake,
        }
        start_monitoring(config.monitoring, checks, self._refresh_gauges)
        start_workflows(config, self._state, self._jobs, Examiner(config, self._state, self._models), self._answer)
        for chore in (self._sweeping, Chore("Tidying", self._tidy, TIDY_S), *self._polling.values()):
            chore.start()

    def _tidy(self) -> None:
        """The outbox is kept only while a job may need it: one that is retried makes its objects anew."""
        remove_older(self._state.incoming, ABANDONED_S)
        remove_older(self._state.results, self._config.retention.results_days * DAY_S)
        for path, owner in self._state.outbox_files().items():
            if (job := self._jobs.get(owner)) and job.is_finished:
                path.unlink(missing_ok=True)
        for folder in (self._state.outbox, self._state.results):
            sweep_parts(folder)

    def _answer(self, pacs: str, study: str | None, series: str, again: bool) -> str:
        pacs = pacs or (next(iter(self._webs)) if len(self._webs) == 1 else "")
        if study and not self._webs:
            raise SiteblindError("No PACS in the gateway's config has a DICOMweb `url`; add one.")
        if study and pacs not in self._webs:
            raise SiteblindError(f"Name a PACS that has a `url` with --pacs: {', '.join(self._webs)}.")
        seen = self._webs[pacs].sighting_of(study, series) if study else self._inbox.sighting_of(series, pacs)
        if not (headers := seen.headers()):
            raise SiteblindError("That series has no whole-slide image; check its UID.")
        return self._planner.consider(replace(seen, headers=lambda: headers), again).value

    def _room(self) -> float:
        return self._state.free_bytes() - self._config.intake.min_free_gb * 1e9

    def _health(self) -> dict[str, bool]:
        return {"sweeping": time.monotonic() - self._sweeping.last_round < STUCK_S}

    def _intake(self) -> dict[str, bool]:
        """Slides can be taken in while Triton and the database are down."""
        return {"disk": self._room() > 0}

    def _readiness(self) -> dict[str, bool]:
        models = {f"model {name}": model.fault() is None for name, model in self._models.items()}
        polling = {f"polling {name}": chore.fault is None for name, chore in self._polling.items()}
        return {**self._intake(), "database": self._jobs.is_reachable(), **models, **polling}

    def _refresh_gauges(self) -> None:
        gauges.FREE.set(max(0, self._room()))
        for check, passes in self._readiness().items():
            gauges.READY.labels(check).set(passes)
        try:
            unfinished, set_aside = self._jobs.unfinished().values(), self._jobs.count_set_aside()
        except SQLAlchemyError:
            return
        counts = Counter[str](state for state, _ in unfinished) + Counter(
            waiting=self._inbox.waiting, set_aside=set_aside
        )
        for state in ("waiting", "queued", "scoring", "delivering", "set_aside"):
            gauges.JOBS.labels(state).set(counts[state])
        ages = [(datetime.now(UTC) - since).total_seconds() for _, since in unfinished]
        gauges.OLDEST.set(max([self._inbox.unexamined_s, *ages]))
