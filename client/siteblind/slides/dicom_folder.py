"""A DICOM slide is a folder of files, one or more for each level."""

from pathlib import Path

from siteblind.errors import SlideError


def dicom_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.suffix.lower() == ".dcm" and not path.name.startswith("."))


def entry_file(folder: Path) -> Path:
    """A file from which OpenSlide finds the rest of the folder's one series."""
    import pydicom  # Slow to import, and most slides are not DICOM.

    files = dicom_files(folder)
    if not files:
        raise SlideError("The folder holds no DICOM files; give a slide file.")
    try:
        series = {pydicom.dcmread(path, stop_before_pixels=True).get("SeriesInstanceUID") for path in files}
    except (pydicom.errors.InvalidDicomError, OSError) as error:
        raise SlideError("A .dcm file in the folder is not readable DICOM; copy the folder again.") from error
    if len(series) > 1:
        raise SlideError(f"The folder holds {len(series)} DICOM series; put each in a folder of its own.")
    return files[0]
