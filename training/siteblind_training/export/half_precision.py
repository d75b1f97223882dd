"""Puts fp16 into an ONNX graph as PyTorch's autocast would: in matrix products, but not in norms or pooling."""

from pathlib import Path

import numpy as np
import onnx_ir as ir

from siteblind.triton.contract import main_file
from siteblind_training.export.onnx_file import save_model

HALF, FULL = ir.DataType.FLOAT16, ir.DataType.FLOAT
IN_HALF = {"MatMul", "Gemm", "Conv"}
FOLLOW_THEIR_INPUTS = {
    "Add", "Sub", "Mul", "Div", "Relu", "Sigmoid", "Erf", "Tanh", "Softmax", "MaxPool", "Concat", "Split", "Slice",
    "Gather", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Expand", "Flatten", "Identity",
}  # fmt: skip


def write_half_precision(graph: Path, target: Path) -> None:
    model = ir.load(main_file(graph))
    casts: dict[tuple[ir.Value, ir.DataType], ir.Value] = {}
    for node in list(model.graph):
        if node.op_type == "Shape" or not (floats := _float_inputs(node)):
            continue
        kind = _precision(node, list(floats.values()))
        for index, value in floats.items():
            if value.dtype != kind:
                if (value, kind) not in casts:
                    casts[value, kind] = _converted(value, kind, node, model.graph)
                node.replace_input_with(index, casts[value, kind])
        for output in node.outputs:
            if output.dtype == FULL and node.op_type != "Cast":
                output.type = ir.TensorType(kind)
    for name in [name for name, weight in model.graph.initializers.items() if not weight.uses()]:
        del model.graph.initializers[name]
    save_model(model, target)


def _float_inputs(node: ir.Node) -> dict[int, ir.Value]:
    return {
        index: value for index, value in enumerate(node.inputs) if value is not None and value.dtype in (HALF, FULL)
    }


def _precision(node: ir.Node, inputs: list[ir.Value]) -> ir.DataType:
    """Choose a node's precision. Sums that feed a norm stay in fp32, because they overflow in large models."""
    is_residual = node.op_type == "Add" and any(
        user.op_type == "LayerNormalization" for user in node.outputs[0].consumers()
    )
    if is_residual or any(output.is_graph_output() for output in node.outputs):
        return FULL
    follows_half = node.op_type in FOLLOW_THEIR_INPUTS and {
        value.dtype for value in inputs if value.const_value is None
    } == {HALF}
    return HALF if node.op_type in IN_HALF or follows_half else FULL


def _converted(value: ir.Value, kind: ir.DataType, user: ir.Node, graph: ir.Graph) -> ir.Value:
    converted = ir.Value(name=f"{value.name}_{kind.name}", type=ir.TensorType(kind), shape=value.shape)
    if value.const_value is None:
        graph.insert_before(user, ir.node("Cast", [value], {"to": int(kind)}, outputs=[converted]))
    else:
        converted.const_value = ir.tensor(np.asarray(value.const_value.numpy(), kind.numpy()), name=converted.name)
        graph.register_initializer(converted)
    return converted
