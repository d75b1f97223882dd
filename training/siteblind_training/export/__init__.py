"""From a model folder to a Triton repository."""
