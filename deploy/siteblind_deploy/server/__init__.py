"""Installs Triton, starts it on a repository, and owns its life."""
