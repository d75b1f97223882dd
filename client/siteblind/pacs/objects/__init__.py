"""The DICOM objects that carry a result."""
