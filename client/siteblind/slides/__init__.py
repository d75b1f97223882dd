"""Slide files behind one interface."""
