"""Decodes stored tiles, at a reduced scale where the codec allows it."""
