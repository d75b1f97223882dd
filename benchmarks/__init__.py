"""Timings. Nothing here is asserted; docs/speed.md gives the figures."""
