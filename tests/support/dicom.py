"""Generated DICOM whole-slide images."""

import subprocess

import highdicom as hd
import imagecodecs
import numpy as np
from pydicom import Dataset, dcmread, uid
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate

from tests.support.programs import need_program
from tests.support.slides import STARTER_MPP, ycbcr

TILE = 128
ORIGIN_MM = (20, 50)
PATIENT = {"PatientName": "Dö^Jane", "PatientID": "PATIENT-ID", "AccessionNumber": "ACCESSION-NO"}
SRGB = imagecodecs.cms_profile("srgb")
CODECS = {
    "raw": (uid.ExplicitVRLittleEndian, "RGB", None),
    "jpeg": (uid.JPEGBaseline8Bit, "YBR_FULL_422", lambda tile: imagecodecs.jpeg8_encode(tile, 97, subsampling="422")),
    "jpeg-444": (uid.JPEGBaseline8Bit, "YBR_FULL", lambda tile: imagecodecs.jpeg8_encode(tile, 97, subsampling="444")),
    "jpeg-rgb": (
        uid.JPEGBaseline8Bit,
        "RGB",
        lambda tile: unmarked(imagecodecs.jpeg8_encode(tile, 97, outcolorspace="RGB")),
    ),
    "jpeg2000": (
        uid.JPEG2000Lossless,
        "YBR_RCT",
        lambda tile: imagecodecs.jpeg2k_encode(tile, codecformat="j2k", reversible=True),
    ),
    "jpeg2000-ycbcr": (
        uid.JPEG2000Lossless,
        "YBR_FULL",
        lambda tile: imagecodecs.jpeg2k_encode(ycbcr(tile), codecformat="j2k", reversible=True, mct=False),
    ),
    "htj2k": (uid.HTJ2KLossless, "YBR_RCT", lambda tile: imagecodecs.htj2k_encode(tile, rgb=True, reversible=True)),
    "jpeg-ls": (uid.JPEGLSLossless, "RGB", lambda tile: imagecodecs.jpegls_encode(tile)),
}


def unmarked(jpeg):
    """An RGB stream as scanners write it: no Adobe marker, and components numbered 0, 1, 2."""
    start = jpeg.index(b"\xff\xee")
    jpeg = jpeg[:start] + jpeg[start + 16 :]
    return jpeg.replace(b"R\x11\x00G\x11\x00B", b"\0\x11\0\1\x11\0\2").replace(b"\x03R\x00G\x00B", b"\x03\0\0\1\0\2")


def item(**values):
    dataset = Dataset()
    dataset.update(values)
    return dataset


def write_dicom(
    folder, planes, codec="raw", mpp=(STARTER_MPP,) * 2, series="1.2.3", kind="VOLUME", missing=None, parts=1, **more
):
    """One level of one or more focal `planes`. `missing` (column, row) tiles make it sparse. Returns its files."""
    planes = np.asarray(planes).reshape(-1, *np.shape(planes)[-3:])
    depth, height, width, _ = planes.shape
    padded = np.pad(planes, [(0, 0), (0, -height % TILE), (0, -width % TILE), (0, 0)], mode="edge")
    places = [
        place
        for place in np.ndindex(depth, -(-height // TILE), -(-width // TILE))
        if place[:0:-1] not in (missing or ())
    ]
    syntax, photometric, encode = CODECS[codec]
    folder.mkdir(parents=True, exist_ok=True)
    files, whole = [], uid.generate_uid()
    for number, indices in enumerate(np.array_split(range(len(places)), parts), 1):
        own = [places[index] for index in indices]
        tiles = [padded[z, TILE * y : TILE * (y + 1), TILE * x : TILE * (x + 1)].copy() for z, y, x in own]
        dataset = header(width, height, depth, mpp, series, kind, photometric)
        dataset.update({"NumberOfFrames": len(own), **more})
        if missing is not None:
            dataset.DimensionOrganizationType = "TILED_SPARSE"
            dataset.PerFrameFunctionalGroupsSequence = [_position(*place) for place in own]
        if parts > 1:
            dataset.update({"ConcatenationUID": whole, "SOPInstanceUIDOfConcatenationSource": f"{whole[:60]}1"})
            dataset.update({"InConcatenationNumber": number, "ConcatenationFrameOffsetNumber": int(indices[0])})
        dataset.add_new(
            "PixelData", "OB", encapsulate([bytes(encode(t)) for t in tiles]) if encode else np.stack(tiles).tobytes()
        )
        dataset.file_meta = FileMetaDataset(item(TransferSyntaxUID=syntax))
        files.append(folder / f"{series}-{kind}-{width}-{number}.dcm")
        dataset.save_as(files[-1], enforce_file_format=True)
    return files


def code(value, meaning, scheme="SCT"):
    return item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)


def specimen(stain=("36879007", "water soluble eosin stain"), description="Skin biopsy"):
    step = hd.SpecimenPreparationStep("S-1", hd.SpecimenStaining([hd.sr.CodedConcept(stain[0], "SCT", stain[1])]))
    return hd.SpecimenDescription("S-1", "1.2.9", None, [step], specimen_short_description=description)


def header(width, height, depth, mpp, series, kind, photometric):
    """It passes `dciodvfy`."""
    measures = item(
        PixelSpacing=[f"{side / 1000:.8f}" for side in mpp[::-1]], SliceThickness=0.001, SpacingBetweenSlices=0.001
    )
    image_type = ["ORIGINAL", "PRIMARY", kind, "NONE"]
    light = item(
        OpticalPathIdentifier="1",
        IlluminationTypeCodeSequence=[code("111744", "Brightfield illumination", "DCM")],
        IlluminationColorCodeSequence=[code("414298005", "Full Spectrum")],
        ICCProfile=SRGB,
    )
    return item(
        **PATIENT,
        **dict.fromkeys(["PatientBirthDate", "PatientSex", "ReferringPhysicianName", "StudyID"]),
        **dict.fromkeys(
            ["Manufacturer", "ManufacturerModelName", "DeviceSerialNumber", "SoftwareVersions"], "Generated"
        ),
        **dict.fromkeys(["StudyDate", "ContentDate"], "20240131"),
        **dict.fromkeys(["StudyTime", "ContentTime"], "120000"),
        **dict.fromkeys(["BurnedInAnnotation", "SpecimenLabelInImage", "ExtendedDepthOfField"], "NO"),
        SpecificCharacterSet="ISO_IR 100",
        SOPClassUID=uid.VLWholeSlideMicroscopyImageStorage,
        SOPInstanceUID=uid.generate_uid(),
        Modality="SM",
        StudyInstanceUID=f"{series}.2",
        SeriesInstanceUID=series,
        SeriesNumber=1,
        InstanceNumber=1,
        FrameOfReferenceUID=f"{series}.1",
        PositionReferenceIndicator="SLIDE_CORNER",
        AcquisitionDateTime="20240131120000",
        AcquisitionContextSequence=[],
        ContainerIdentifier="S-1",
        IssuerOfTheContainerIdentifierSequence=[],
        ContainerTypeCodeSequence=[],
        SpecimenDescriptionSequence=[specimen()],
        ImageType=image_type,
        VolumetricProperties="VOLUME",
        LossyImageCompression="00",
        DimensionOrganizationType="TILED_FULL",
        DimensionOrganizationSequence=[item(DimensionOrganizationUID=f"{series}.3")],
        Rows=TILE,
        Columns=TILE,
        TotalPixelMatrixColumns=width,
        TotalPixelMatrixRows=height,
        TotalPixelMatrixFocalPlanes=depth,
        NumberOfOpticalPaths=1,
        OpticalPathSequence=[light],
        ImagedVolumeWidth=width * mpp[0] / 1000,
        ImagedVolumeHeight=height * mpp[1] / 1000,
        ImagedVolumeDepth=1.0,
        TotalPixelMatrixOriginSequence=[
            item(XOffsetInSlideCoordinateSystem=ORIGIN_MM[0], YOffsetInSlideCoordinateSystem=ORIGIN_MM[1])
        ],
        ImageOrientationSlide=[0, -1, 0, -1, 0, 0],
        SharedFunctionalGroupsSequence=[
            item(
                PixelMeasuresSequence=[measures],
                WholeSlideMicroscopyImageFrameTypeSequence=[item(FrameType=image_type)],
            )
        ],
        SamplesPerPixel=3,
        PhotometricInterpretation=photometric,
        PlanarConfiguration=0,
        BitsAllocated=8,
        BitsStored=8,
        HighBit=7,
        PixelRepresentation=0,
        FocusMethod="AUTO",
    )


def _position(z, row, column):
    position = item(
        ColumnPositionInTotalImagePixelMatrix=TILE * column + 1,
        RowPositionInTotalImagePixelMatrix=TILE * row + 1,
        XOffsetInSlideCoordinateSystem=0,
        YOffsetInSlideCoordinateSystem=0,
        ZOffsetInSlideCoordinateSystem=z,
    )
    return item(
        PlanePositionSlideSequence=[position], OpticalPathIdentificationSequence=[item(OpticalPathIdentifier="1")]
    )


def content(report):
    """Each item's value by the meaning of its name."""
    found = {}
    for item in report.get("ContentSequence", ()):
        name = item.ConceptNameCodeSequence[0].CodeMeaning if "ConceptNameCodeSequence" in item else None
        if item.ValueType == "NUM":
            found[name] = float(item.MeasuredValueSequence[0].NumericValue)
        else:
            found[name] = item.ConceptCodeSequence[0].CodeMeaning if item.ValueType == "CODE" else item.get("TextValue")
        found |= content(item)
    return found


def errors_in(file):
    need_program("dciodvfy")
    lines = subprocess.run(["dciodvfy", file], capture_output=True, text=True, errors="replace").stderr.splitlines()
    assert lines, "dciodvfy names the kind of object that it checked"
    return [line for line in lines if line.startswith(("Error", "Abort"))]


def predecessor(report):
    """The study, series and instance of the report that this one replaces."""
    for study in report.get("PredecessorDocumentsSequence", ()):
        (series,) = study.ReferencedSeriesSequence
        return (
            study.StudyInstanceUID,
            series.SeriesInstanceUID,
            series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID,
        )
    return None


def current(reports):
    replaced = {found[2] for found in map(predecessor, reports) if found}
    return [each for each in reports if each.SOPInstanceUID not in replaced]


def corrected(files, **changes):
    """Rewrites the files with other details, under the same UIDs."""
    for file in files:
        (dataset := dcmread(file)).update(changes)
        dataset.save_as(file)
    return files
