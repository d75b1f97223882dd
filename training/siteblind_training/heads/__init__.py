"""What is fitted beside the adaptor: slide scores, and the distance from the training data."""
