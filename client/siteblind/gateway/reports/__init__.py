"""Turns a result into DICOM objects, and stores them in the PACS."""
