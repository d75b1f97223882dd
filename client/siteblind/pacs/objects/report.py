"""The result as a structured report, after template TID 1500."""

import highdicom as hd
from highdicom import sr
from pydicom.sr.coding import Code

from siteblind.aliases import Floats
from siteblind.pacs.objects.subject import MAKER, Subject, class_code, derived_uid, own_code
from siteblind.results.record import SlideRecord

OUTCOME, UNFAMILIAR = own_code("OUTCOME", "Outcome"), own_code("UNFAMILIAR", "Unlike the model's training data")
OUTCOMES = {
    "scored": own_code("SCORED", "Scored"),
    "no_tissue": own_code("NO-TISSUE", "No tissue found"),
    "failed": own_code("FAILED", "Could not be scored"),
}
ANSWERS = {True: Code("373066001", "SCT", "Yes"), False: Code("373067005", "SCT", "No")}
NOTICE, CAUSE = own_code("NOTICE", "Notice of the model"), own_code("CAUSE", "Cause of failure")
COMMENT, DEVICE = Code("121106", "DCM", "Comment"), Code("121007", "DCM", "Device")
IMAGING_PROCEDURE = Code("363679005", "SCT", "Imaging procedure")
NO_UNITS, SQUARE_MM = Code("1", "UCUM", "no units"), Code("mm2", "UCUM", "square millimeter")


def report(subject: Subject, outline: Floats | None, comment: str | None) -> sr.Comprehensive3DSR:
    """`outline` is a closed polygon around the scored tiles, in millimetres."""
    source, model = subject.source, subject.record.model
    observer = sr.DeviceObserverIdentifyingAttributes(derived_uid(model.id), model.name, MAKER, serial_number=model.id)
    groups = [_findings(subject, comment), *([] if outline is None else [_region(subject, outline)])]
    content = sr.MeasurementReport(
        sr.ObservationContext(observer_device_context=sr.ObserverContext(DEVICE, observer)), IMAGING_PROCEDURE, groups
    )
    dataset = sr.Comprehensive3DSR([source], content, is_complete=True, **subject.identifiers("report"))
    return subject.finished(dataset, "report")


def _findings(subject: Subject, comment: str | None) -> sr.MeasurementsAndQualitativeEvaluations:
    record = subject.record
    evaluations = [sr.QualitativeEvaluation(OUTCOME, OUTCOMES[record.status])]
    if record.unfamiliar is not None:
        evaluations.append(sr.QualitativeEvaluation(UNFAMILIAR, ANSWERS[record.unfamiliar]))
    parameters = [f"encoder {record.model.encoder}", f"engine {record.provenance.engine}"]
    group = sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(subject.uid("slide"), "Whole slide"),
        algorithm_id=sr.AlgorithmIdentification(record.model.name, record.model.id, parameters),
        measurements=_measurements(record) or None,
        qualitative_evaluations=evaluations,
        source_images=[sr.SourceImageForMeasurementGroup(subject.header.SOPClassUID, subject.header.SOPInstanceUID)],
    )
    for name, text in ((CAUSE, record.error), (COMMENT, comment), (NOTICE, record.model.notice)):
        if text:
            group[0].ContentSequence.append(sr.TextContentItem(name, text, "CONTAINS"))
    return group


def _measurements(record: SlideRecord) -> list[sr.Measurement]:
    if record.probabilities is None or record.unfamiliarity is None:
        return []
    scores, areas = record.probabilities.items(), (record.area_mm2 or {}).items()
    return [
        *(sr.Measurement(class_code("P", name, f"Probability of {name}"), value, NO_UNITS) for name, value in scores),
        *(sr.Measurement(class_code("A", name, f"Area of {name}"), value, SQUARE_MM) for name, value in areas),
        sr.Measurement(own_code("TILES", "Tiles scored"), record.tiles, NO_UNITS),
        sr.Measurement(own_code("DAMAGED", "Tiles left out as damaged"), record.dropped.get("damaged", 0), NO_UNITS),
        sr.Measurement(
            own_code("UNFAMILIARITY", "Distance from training data, over threshold"), record.unfamiliarity, NO_UNITS
        ),
    ]


def _region(subject: Subject, outline: Floats) -> sr.PlanarROIMeasurementsAndQualitativeEvaluations:
    return sr.PlanarROIMeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(subject.uid("region"), "Extent of the scored tiles"),
        referenced_region=sr.ImageRegion3D("POLYGON", outline, hd.UID(subject.header.FrameOfReferenceUID)),
    )
