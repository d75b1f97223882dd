"""The small network that is trained on frozen features."""
