"""Measures a trained model on labelled slides that it has never seen."""
