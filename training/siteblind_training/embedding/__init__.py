"""Turns a cohort of slides or patches into features."""
