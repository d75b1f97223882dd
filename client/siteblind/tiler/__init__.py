"""From a slide file to batches of tiles. Training and serving share this one tiler."""
