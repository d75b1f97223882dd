"""Reads Aperio slides, OME-TIFF and plain TIFF."""
