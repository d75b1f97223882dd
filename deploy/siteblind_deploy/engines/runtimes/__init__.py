"""One module for each runtime, named after it. Each has a `load` function that returns an `Engine`."""
