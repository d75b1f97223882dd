"""The runtimes that can execute a graph, and the choice among them."""
