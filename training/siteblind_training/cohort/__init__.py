"""Reads and checks a cohort: its table, and the features that belong to it."""
