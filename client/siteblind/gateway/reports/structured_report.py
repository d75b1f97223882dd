"""The result as a structured report, after template TID 1500."""

import highdicom as hd
from highdicom import sr
from pydicom.sr.codedict import codes

from siteblind.gateway.reports.context import MAKER, ReportContext, class_code, derived_uid, own_code
from siteblind.results.record import ScoredRecord, SlideRecord
from siteblind.status import Status
from siteblind.types import Floats

OUTCOME, UNFAMILIAR = own_code("OUTCOME", "Outcome"), own_code("UNFAMILIAR", "Unlike the model's training data")
OUTCOMES = {
    Status.SCORED: own_code("SCORED", "Scored"),
    Status.NO_TISSUE: own_code("NO-TISSUE", "No tissue found"),
    Status.FAILED: own_code("FAILED", "Could not be scored"),
}
CALLS = {"positive": codes.SCT.Positive, "negative": codes.SCT.Negative, None: own_code("NO-CALL", "No call")}
PROFILE = own_code("PROFILE", "Hospital profile")
NOTICE, CAUSE = own_code("NOTICE", "Notice of the model"), own_code("CAUSE", "Cause of failure")
NO_UNITS, SQUARE_MM = codes.UCUM.NoUnits, codes.UCUM.SquareMillimeter


def report(context: ReportContext, outline: Floats | None, comment: str | None) -> sr.Comprehensive3DSR:
    """Build the report. `outline` is a closed polygon around the scored tiles, in millimetres."""
    source, model = context.source, context.record.model
    observer = sr.DeviceObserverIdentifyingAttributes(derived_uid(model.id), model.name, MAKER, serial_number=model.id)
    groups = [_findings(context, comment), *([] if outline is None else [_region(context, outline)])]
    content = sr.MeasurementReport(
        sr.ObservationContext(observer_device_context=sr.ObserverContext(codes.DCM.Device, observer)),
        codes.SCT.ImagingProcedure,
        groups,
    )
    dataset = sr.Comprehensive3DSR([source], content, is_complete=True, **context.identifiers("report"))
    return context.finished(dataset, "report")


def _findings(context: ReportContext, comment: str | None) -> sr.MeasurementsAndQualitativeEvaluations:
    record = context.record
    evaluations = [sr.QualitativeEvaluation(OUTCOME, OUTCOMES[record.status])]
    if record.unfamiliar is not None:
        evaluations.append(sr.QualitativeEvaluation(UNFAMILIAR, codes.SCT.Yes if record.unfamiliar else codes.SCT.No))
    if record.threshold is not None:
        call = CALLS[record.call]
        evaluations.append(
            sr.QualitativeEvaluation(class_code("L", str(record.positive), f"Call for {record.positive}"), call)
        )
    parameters = [f"encoder {record.model.encoder}", f"engine {record.provenance.engine}"]
    group = sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(context.uid("slide"), "Whole slide"),
        algorithm_id=sr.AlgorithmIdentification(record.model.name, record.model.id, parameters),
        measurements=_measurements(record) or None,
        qualitative_evaluations=evaluations,
        source_images=[sr.SourceImageForMeasurementGroup(context.header.SOPClassUID, context.header.SOPInstanceUID)],
    )
    texts = (record.error, record.profile_text, comment, record.model.notice)
    for name, text in zip((CAUSE, PROFILE, codes.DCM.Comment, NOTICE), texts, strict=True):
        if text:
            group[0].ContentSequence.append(sr.TextContentItem(name, text, "CONTAINS"))
    return group


def _measurements(record: SlideRecord) -> list[sr.Measurement]:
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


def _region(context: ReportContext, outline: Floats) -> sr.PlanarROIMeasurementsAndQualitativeEvaluations:
    return sr.PlanarROIMeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(context.uid("region"), "Extent of the scored tiles"),
        referenced_region=sr.ImageRegion3D("POLYGON", outline, hd.UID(context.header.FrameOfReferenceUID)),
    )
