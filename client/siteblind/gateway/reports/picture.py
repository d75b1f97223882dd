"""The heatmap with its legend as a secondary capture, for viewers that show nothing else."""

import highdicom as hd
import numpy as np
from PIL import Image

from siteblind.gateway.reports.context import ReportContext


def picture(context: ReportContext, page: Image.Image) -> hd.sc.SCImage:
    source = context.source
    dataset = hd.sc.SCImage.from_ref_dataset(
        ref_dataset=source,
        pixel_array=np.asarray(page),
        photometric_interpretation="RGB",
        # For a slide, highdicom insists on specimen details that not every scanner gives. Those given are copied below.
        coordinate_system="PATIENT",
        patient_orientation=("L", "P"),
        **context.identifiers("picture"),
    )
    dataset.copy_specimen_information(source)
    dataset.BurnedInAnnotation = "NO"
    if "FrameOfReferenceUID" in source:
        dataset.FrameOfReferenceUID, dataset.PositionReferenceIndicator = source.FrameOfReferenceUID, "SLIDE_CORNER"
    return context.finished(dataset, "picture")
