"""What scoring produces, in memory and on disk."""
