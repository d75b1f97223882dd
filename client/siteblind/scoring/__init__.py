"""Takes a slide through the tiler and Triton to its result, on this machine or on a Ray cluster."""
