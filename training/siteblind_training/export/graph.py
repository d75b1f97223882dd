"""PyTorch to ONNX."""

import logging
import warnings
from collections.abc import Sequence

import onnx_ir as ir
import onnxscript  # noqa: F401  # torch would miss it only when it exports, after the training.
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn
from torch.onnx import ONNXProgram

OPSET = 18
"""This opset keeps LayerNorm as one operator, and loads in every current release of NVIDIA's container."""


def to_onnx(module: nn.Module, examples: dict[str, Tensor], output_names: Sequence[str]) -> ONNXProgram:
    """Export with a free batch size. Each input's example needs two rows or more, or the size is taken as fixed."""
    for chatty in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.eval(),
            tuple(examples.values()),
            input_names=list(examples),
            output_names=output_names,
            dynamic_shapes=({0: torch.export.Dim("batch")},) * len(examples),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # The exporter records stack traces, with this machine's paths.
    return program


def copy_output(program: ONNXProgram, name: str) -> None:
    """Give the graph's first output a second time, under `name`."""
    graph = program.model.graph
    original = graph.outputs[0]
    copy = ir.Value(name=name, type=original.type, shape=original.shape)
    graph.append(ir.node("Identity", [original], outputs=[copy]))
    graph.outputs.append(copy)
