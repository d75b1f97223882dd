"""Reads DICOM whole-slide images from files or by DICOMweb."""
