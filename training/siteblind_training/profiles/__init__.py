"""Hospital profiles: what is taken off a hospital's features. None of this needs PyTorch."""
