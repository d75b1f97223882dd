"""The command line: the only code that knows all three packages. Commands import their work when they run."""
