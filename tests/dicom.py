"""Generated DICOM whole-slide images."""

import imagecodecs
import numpy as np
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate

from tests.support import STARTER_MPP

TILE = 128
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
    folder, planes, codec="raw", mpp=(STARTER_MPP,) * 2, series="1.2.3", kind="VOLUME", missing=None, parts=1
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
        dataset.NumberOfFrames = len(own)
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


def header(width, height, depth, mpp, series, kind, photometric):
    measures = item(
        PixelSpacing=[f"{side / 1000:.8f}" for side in mpp[::-1]], SliceThickness=0.001, SpacingBetweenSlices=0.001
    )
    return item(
        SOPClassUID=uid.VLWholeSlideMicroscopyImageStorage,
        SOPInstanceUID=uid.generate_uid(),
        Modality="SM",
        StudyInstanceUID="1.2",
        SeriesInstanceUID=series,
        FrameOfReferenceUID=f"{series}.1",
        PatientName="Doe^Jane",
        ImageType=["ORIGINAL", "PRIMARY", kind, "NONE"],
        DimensionOrganizationType="TILED_FULL",
        Rows=TILE,
        Columns=TILE,
        TotalPixelMatrixColumns=width,
        TotalPixelMatrixRows=height,
        TotalPixelMatrixFocalPlanes=depth,
        NumberOfOpticalPaths=1,
        OpticalPathSequence=[item(OpticalPathIdentifier="1")],
        ImagedVolumeWidth=width * mpp[0] / 1000,
        ImagedVolumeHeight=height * mpp[1] / 1000,
        ImagedVolumeDepth=1.0,
        TotalPixelMatrixOriginSequence=[item(XOffsetInSlideCoordinateSystem=0, YOffsetInSlideCoordinateSystem=0)],
        ImageOrientationSlide=[0, 1, 0, 1, 0, 0],
        SharedFunctionalGroupsSequence=[item(PixelMeasuresSequence=[measures])],
        SamplesPerPixel=3,
        PhotometricInterpretation=photometric,
        PlanarConfiguration=0,
        BitsAllocated=8,
        BitsStored=8,
        HighBit=7,
        PixelRepresentation=0,
        FocusMethod="AUTO",
        ExtendedDepthOfField="NO",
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
