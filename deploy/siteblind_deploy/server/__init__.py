"""Starts Triton on a repository, and provides the backend that runs inside it."""
