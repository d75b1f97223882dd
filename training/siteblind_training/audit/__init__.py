"""Measures what is left of the hospital, and what is kept of the disease."""
