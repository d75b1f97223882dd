"""Carries out a job: scores the slide, keeps its embeddings, and leaves the DICOM objects in the outbox."""

from collections.abc import Callable
from typing import Any

from siteblind import metrics
from siteblind._util.files import atomic_files, sync, write_text
from siteblind.errors import NonFiniteError, PacsError, ScaleError, SiteblindError, SlideError, StainError
from siteblind.gateway.config import Config
from siteblind.gateway.jobs.inbox import Inbox
from siteblind.gateway.jobs.job import Job, Outcome, Request
from siteblind.gateway.jobs.model_client import ModelClient
from siteblind.gateway.jobs.retries import Retrier
from siteblind.gateway.jobs.shift_watch import ShiftWatch
from siteblind.gateway.jobs.state import State
from siteblind.gateway.reports.context import ReportContext
from siteblind.gateway.reports.lineage import patient_of
from siteblind.gateway.reports.objects import result_objects, unscored_objects
from siteblind.model.card import ModelIdentity
from siteblind.results.hdf5 import read_signature, write_hdf5
from siteblind.results.result import ScoredResult, SlideResult
from siteblind.scoring.scorer import ScoreOptions, count_slide
from siteblind.slides.dicom.headers import read_header
from siteblind.slides.dicom.location import Location, ReceivedSeries, Scratch, WebSeries
from siteblind.status import JobState, Status

REFERENCE_TILES = 100


class JobScorer:
    """`web_headers` gives the headers of a job's series in its PACS."""

    def __init__(
        self, config: Config, state: State, models: dict[str, ModelClient], web_headers: Callable[[Request], list[Any]]
    ) -> None:
        self._config, self._state, self._models, self._inbox = config, state, models, Inbox(state.inbox)
        self._shifts, self._web_headers = ShiftWatch(state.results), web_headers

    def score(self, job: str, request: Request, retried: Retrier) -> Outcome:
        if request.model is None:
            return _skipped(request, "No rule matches it.")
        if request.model not in self._models or request.pacs not in self._config.pacs:
            raise SiteblindError("Its model or PACS is no longer in the config; retry it to route it anew.")
        series, header = self._slide(request, retried)
        try:
            result = self._result(retried, self._models[request.model], request, series)
        except StainError as error:
            return _skipped(request, str(error))
        with metrics.STAGES.labels("write").time():
            kinds = self._config.pacs[request.pacs].objects
            sent, objects = result_objects(header, result, kinds, request.last)
            retried(lambda: self._keep(job, result, objects, patient_of(header)))
        count_slide(record := result.record, request.site)
        self._shifts.observe(read_signature(self._state.results / f"{job}.h5"))
        return Outcome(
            status=record.status,
            error=record.error,
            tiles=record.tiles,
            model_name=record.model.name,
            model_id=record.model.id,
            adaptor_sha256=result.card.adaptor_sha256,
            encoder_sha256=result.card.encoder.weights_sha256 if result.card.encoder else None,
            engine=record.provenance.engine,
            objects={kind: str(dataset.SOPInstanceUID) for kind, dataset in objects.items()},
            sent=sent,
        )

    def notice(self, job: Job, retried: Retrier) -> dict[str, Any]:
        """Build what tells the PACS that a job was set aside. This needs no Triton, which may have been the cause."""
        request = job.request
        model = ModelIdentity(name=request.model or "none", id="unknown", encoder=None, licence=None, notice="")
        cause = f"No score will come until an operator has it tried again. {job.problem}"
        context = ReportContext(self._slide(request, retried)[1], job.notice, model, JobState.SET_ASIDE, cause)
        return unscored_objects(context, self._config.pacs[request.pacs].objects)

    def _slide(self, request: Request, retried: Retrier) -> tuple[Location, Any]:
        """Return where the slide is, and the header of its finest level."""
        series = self._received(request) if request.via == "dicom" else retried(lambda: self._found(request))
        return series, read_header(series.files[0]) if isinstance(series, ReceivedSeries) else series.headers[0]

    def _found(self, request: Request) -> WebSeries:
        web = self._config.pacs[request.pacs].web()
        headers = {header.SOPInstanceUID: header for header in self._web_headers(request)}
        if not headers.keys() >= set(request.instances):
            raise PacsError("The PACS no longer has all of the series; store it there again.")
        scratch = Scratch(self._state.incoming, self._config.intake.min_free_gb * 1e9)
        return WebSeries(request.series, request.study, web, tuple(headers[uid] for uid in request.instances), scratch)

    def _received(self, request: Request) -> ReceivedSeries:
        senders = self._config.pacs[request.pacs].ae_titles
        files = [file for uid in request.instances if (file := self._inbox.file_of(request.series, uid, senders))]
        if len(files) < len(request.instances):
            raise SiteblindError("Its files were taken out of the inbox; send it again.")
        return ReceivedSeries(request.series, tuple(files))

    @staticmethod
    def _result(retried: Retrier, model: ModelClient, request: Request, series: Location) -> SlideResult:
        def score() -> SlideResult:
            with model.turns:  # Not held through the pauses, in which another PACS's slide can be scored.
                return scorer.score_with(series, options)

        scorer, fault = retried(model.scorer), request.fault or ""
        options = ScoreOptions(site=request.site, needs_profile=False, reference_tiles=REFERENCE_TILES)
        try:
            if not fault:
                return retried(score)
        except NonFiniteError, StainError:  # Neither is a fault of the slide, as the PACS would be told.
            raise
        except ScaleError as error:  # A PACS's user has no command line for the remedy.
            fault = f"{error.cause}."
        except SlideError as error:
            fault = str(error)
        return retried(lambda: scorer.failure(series, options, fault))

    def _keep(self, job: str, result: SlideResult, objects: dict[str, Any], patient: str) -> None:
        record, results = result.record, self._state.results
        if isinstance(result, ScoredResult):
            with atomic_files(results / f"{job}.h5") as (staged,):
                write_hdf5(staged, result, patient)
        write_text(results / f"{job}.json", record.to_json())
        for kind, dataset in objects.items():
            with atomic_files(self._state.outbox_file(job, kind)) as (staged,):
                dataset.save_as(staged, enforce_file_format=True)
        for folder in (results, self._state.outbox):
            sync(folder)


def _skipped(request: Request, cause: str) -> Outcome:
    metrics.SLIDES.labels(Status.SKIPPED, request.site).inc()
    return Outcome(status=Status.SKIPPED, error=cause)
