"""Talking to Triton."""
