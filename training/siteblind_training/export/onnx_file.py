"""Saves ONNX models of any size."""

from pathlib import Path

import onnx_ir as ir

from siteblind.triton.contract import GRAPH_FILE

LARGEST_SINGLE_FILE = 1_900_000_000


def save_model(model: ir.Model, path: Path) -> None:
    """Protobuf stops at 2 GB. Beyond that, `path` is a folder with the graph and its weights, as Triton expects."""
    weights = [value.const_value for value in model.graph.initializers.values()]
    if sum(weight.nbytes for weight in weights if weight is not None) <= LARGEST_SINGLE_FILE:
        ir.save(ir.external_data.load_to_model(model), path, format="protobuf")
        return
    path.mkdir()
    ir.save(model, path / GRAPH_FILE, external_data=f"{GRAPH_FILE}.data")
