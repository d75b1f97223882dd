"""Builds a cohort of features from slides or patches."""
