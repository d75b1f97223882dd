"""Helpers that know nothing of slides or models."""
