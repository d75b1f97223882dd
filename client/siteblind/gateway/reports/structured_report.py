"""The result as a structured report, after template TID 1500."""

from collections.abc import Iterator
from typing import Any

import highdicom as hd
from highdicom import sr
from pydicom import Dataset
from pydicom.sr.codedict import codes

from siteblind.gateway.reports.context import ReportContext, class_code, own_code
from siteblind.gateway.reports.lineage import MAKER, ReportId, derived_uid
from siteblind.model.choices import NO_CALL_TEXT
from siteblind.results.record import ScoredRecord, SlideRecord
from siteblind.status import JobState, Status
from siteblind.types import Floats

OUTCOME, UNFAMILIAR = own_code("OUTCOME", "Outcome"), own_code("UNFAMILIAR", "Unlike the model's training data")
OUTCOMES: dict[Status | JobState, Any] = {
    Status.SCORED: own_code("SCORED", "Scored"),
    Status.NO_TISSUE: own_code("NO-TISSUE", "No tissue found"),
    Status.FAILED: own_code("FAILED", "Could not be scored"),
    JobState.SET_ASIDE: own_code("SET-ASIDE", "Set aside without a score"),
}
CALLS = {"positive": codes.SCT.Positive, "negative": codes.SCT.Negative, None: own_code("NO-CALL", "No call")}
PROFILE, NO_CALL = own_code("PROFILE", "Hospital profile"), own_code("NO-CALL-CAUSE", "Why there is no call")
NOTICE, CAUSE = own_code("NOTICE", "Notice of the model"), own_code("CAUSE", "Cause of failure")
NO_UNITS, SQUARE_MM = codes.UCUM.NoUnits, codes.UCUM.SquareMillimeter


def report(context: ReportContext, outline: Floats | None, comment: str | None) -> sr.Comprehensive3DSR:
    """Build the report. `outline` is a closed polygon in millimetres, around the scored tiles or else the slide."""
    model = context.model
    observer = sr.DeviceObserverIdentifyingAttributes(derived_uid(model.id), model.name, MAKER, serial_number=model.id)
    about = sr.ObservationContext(
        observer_device_context=sr.ObserverContext(codes.DCM.Device, observer), subject_context=_specimen(context)
    )
    content = sr.MeasurementReport(about, codes.SCT.ImagingProcedure, [_findings(context, outline, comment)])
    dataset = sr.Comprehensive3DSR([context.source], content, is_complete=True, **context.identifiers("report"))
    if context.sent.replaces:
        dataset.PredecessorDocumentsSequence = [_reference(context.sent.replaces, dataset.SOPClassUID)]
    return context.finished(dataset, "report")


def _specimen(context: ReportContext) -> sr.SubjectContext:
    """Slim needs all three identifiers, so any that the slide lacks is made from what it has."""
    specimen = (context.header.get("SpecimenDescriptionSequence") or [{}])[0]
    uid = specimen.get("SpecimenUID") or derived_uid(f"{context.header.SeriesInstanceUID}|specimen")
    details = sr.SubjectContextSpecimen(uid, specimen.get("SpecimenIdentifier") or context.container, context.container)
    return sr.SubjectContext(codes.DCM.Specimen, details)


def _findings(context: ReportContext, outline: Floats | None, comment: str | None) -> Any:
    """Put everything into one group, as Slim and OHIF expect a finding and an image region in each."""
    record, header = context.record, context.header
    parameters = [f"encoder {context.model.encoder}", f"engine {record.provenance.engine}"] if record else None
    said = {
        "tracking_identifier": sr.TrackingIdentifier(context.uid("slide"), "Whole slide"),
        "finding_type": codes.SCT.Tissue,
        "algorithm_id": sr.AlgorithmIdentification(context.model.name, context.model.id, parameters),
        "measurements": _measurements(record) or None,
        "qualitative_evaluations": list(_evaluations(context)),
    }
    if outline is None:
        source = sr.SourceImageForMeasurementGroup(header.SOPClassUID, header.SOPInstanceUID)
        group = sr.MeasurementsAndQualitativeEvaluations(source_images=[source], **said)
    else:
        region = sr.ImageRegion3D("POLYGON", outline, hd.UID(header.FrameOfReferenceUID))
        group = sr.PlanarROIMeasurementsAndQualitativeEvaluations(referenced_region=region, **said)
    no_call = NO_CALL_TEXT[record.no_call] if record and record.no_call else None
    texts = (context.cause, no_call, record and record.profile_text, comment, context.model.notice)
    for name, text in zip((CAUSE, NO_CALL, PROFILE, codes.DCM.Comment, NOTICE), texts, strict=True):
        if text:
            group[0].ContentSequence.append(sr.TextContentItem(name, text, "CONTAINS"))
    return group


def _evaluations(context: ReportContext) -> Iterator[sr.QualitativeEvaluation]:
    yield sr.QualitativeEvaluation(OUTCOME, OUTCOMES[context.status])
    if isinstance(record := context.record, ScoredRecord):
        yield sr.QualitativeEvaluation(UNFAMILIAR, codes.SCT.Yes if record.unfamiliar else codes.SCT.No)
        if record.positive and record.threshold is not None:
            name = class_code("L", record.positive, f"Call for {record.positive}")
            yield sr.QualitativeEvaluation(name, CALLS[record.call])


def _reference(earlier: ReportId, sop_class: str) -> Dataset:
    study, series, instance = Dataset(), Dataset(), Dataset()
    instance.ReferencedSOPClassUID, instance.ReferencedSOPInstanceUID = sop_class, earlier.instance
    series.SeriesInstanceUID, series.ReferencedSOPSequence = earlier.series, [instance]
    study.StudyInstanceUID, study.ReferencedSeriesSequence = earlier.study, [series]
    return study


def _measurements(record: SlideRecord | None) -> list[sr.Measurement]:
    if not isinstance(record, ScoredRecord):
        return []
    scores, areas = record.probabilities.items(), (record.area_mm2 or {}).items()
    kind, optional = (
        record.score_kind.capitalize(),
        [
            (own_code("THRESHOLD", "Threshold of the call"), record.threshold, NO_UNITS),
            (own_code("FOCUS", f"Largest focus of {record.positive}"), record.largest_focus_mm, codes.UCUM.Millimeter),
        ],
    )
    return [
        *(sr.Measurement(class_code("P", name, f"{kind} of {name}"), value, NO_UNITS) for name, value in scores),
        *(sr.Measurement(name, value, unit) for name, value, unit in optional if value is not None),
        *(sr.Measurement(class_code("A", name, f"Area of {name}"), value, SQUARE_MM) for name, value in areas),
        sr.Measurement(own_code("TILES", "Tiles scored"), record.tiles, NO_UNITS),
        sr.Measurement(own_code("TISSUE", "Share of the tissue scored"), record.tissue_scored or 0, NO_UNITS),
        sr.Measurement(own_code("DAMAGED", "Tiles left out as damaged"), record.dropped.get("damaged", 0), NO_UNITS),
        sr.Measurement(
            own_code("UNFAMILIARITY", "Distance from training data, over threshold"), record.unfamiliarity, NO_UNITS
        ),
    ]
