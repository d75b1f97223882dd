"""Assembles DINOv2's ONNX graph straight from its weights, so that the starter model needs no PyTorch.

It computes what timm does. The last block works on the class token alone, which is all that is read of it.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from safetensors import SafetensorError
from safetensors.numpy import load_file

from siteblind.errors import ModelError
from siteblind.triton import contract
from siteblind.types import Floats
from siteblind_training.encoders.spec import EncoderSpec

DEPTH, HEADS, PATCH_PX, EPSILON = 12, 6, 14, 1e-6
OPSET, IR_VERSION = 18, 9


def can_assemble(spec: EncoderSpec, weights: Path) -> bool:
    return spec.name == "dinov2-small" and weights.suffix == ".safetensors"


def write_dinov2(spec: EncoderSpec, weights: Path, target: Path) -> None:
    try:
        graph = _Graph({name: values.astype(np.float32) for name, values in load_file(weights).items()})
        tokens = _embedded(graph, spec)
        for block in range(DEPTH):
            tokens = _block(graph, tokens, f"blocks.{block}", only_class=block == DEPTH - 1)
        features = graph.Reshape(graph.norm(tokens, "norm"), [0, -1])
        if graph.weights:
            raise KeyError(next(iter(graph.weights)))
        onnx.save(graph.model(features, spec), target)
    except (KeyError, ValueError, TypeError, SafetensorError, onnx.shape_inference.InferenceError) as error:
        raise ModelError(
            f"The weights do not fit {spec.name} ({str(error)[:100]}); check that they are its own."
        ) from error


class _Graph:
    """Calling an operator by its name adds a node and returns its output. Any input but a name becomes a constant."""

    def __init__(self, weights: dict[str, Floats]) -> None:
        self.weights, self._nodes, self._constants = weights, list[Any](), list[Any]()

    def __getattr__(self, operator: str) -> Any:
        def add(*inputs: Any, **attributes: Any) -> str:
            names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
            self._nodes.append(helper.make_node(operator, names, [f"{operator}_{len(self._nodes)}"], **attributes))
            return str(self._nodes[-1].output[0])

        return add

    def take(self, layer: str) -> tuple[Floats, Floats]:
        return self.weights.pop(f"{layer}.weight"), self.weights.pop(f"{layer}.bias")

    def norm(self, values: str, layer: str) -> Any:
        return self.LayerNormalization(values, *self.take(layer), epsilon=EPSILON)

    def linear(self, values: str, weight: Floats, bias: Floats, gain: Any = 1) -> Any:
        return self.Add(self.MatMul(values, weight.T * gain), bias * gain)

    def model(self, features: str, spec: EncoderSpec) -> onnx.ModelProto:
        names = (contract.FEATURES, contract.ADAPTOR_INPUT)
        nodes = [*self._nodes, *(helper.make_node("Identity", [features], [name]) for name in names)]
        tiles = helper.make_tensor_value_info(contract.TILES, TensorProto.UINT8, ["batch", *[spec.input_px] * 2, 3])
        outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", spec.width]) for name in names]
        graph = helper.make_graph(nodes, spec.name, [tiles], outputs, self._constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
        return onnx.shape_inference.infer_shapes(model, strict_mode=True)

    def _constant(self, values: Any) -> str:
        array = np.asarray(values)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self._constants.append(numpy_helper.from_array(array, f"constant_{len(self._constants)}"))
        return str(self._constants[-1].name)


def _embedded(graph: _Graph, spec: EncoderSpec) -> Any:
    mean, spread = (255 * np.reshape(values, (1, 3, 1, 1)) for values in spec.normalisation)
    # The cast comes first: TensorRT refuses to transpose uint8.
    pixels = graph.Transpose(graph.Cast(contract.TILES, to=TensorProto.FLOAT), perm=[0, 3, 1, 2])
    patches = graph.Conv(
        graph.Div(graph.Sub(pixels, mean), spread), *graph.take("patch_embed.proj"), strides=[PATCH_PX] * 2
    )
    tokens = graph.Transpose(graph.Reshape(patches, [0, 0, -1]), perm=[0, 2, 1])
    table = graph.weights.pop("pos_embed")[0]
    first = graph.weights.pop("cls_token")[0] + table[:1]
    positions = np.vstack([first, _resampled(table[1:], spec.input_px // PATCH_PX)])
    return graph.Add(graph.Pad(tokens, [0, 1, 0, 0, 0, 0]), positions[None])


def _resampled(table: Floats, side: int) -> Floats:
    """Pillow's bicubic filter is the one that PyTorch uses with antialiasing."""
    planes = table.T.reshape(-1, *[math.isqrt(len(table))] * 2)
    return np.stack(
        [np.asarray(Image.fromarray(each).resize((side, side), Image.Resampling.BICUBIC)).ravel() for each in planes], 1
    )


def _block(graph: _Graph, tokens: str, name: str, only_class: bool) -> Any:
    normed, (weight, bias) = graph.norm(tokens, f"{name}.norm1"), graph.take(f"{name}.attn.qkv")
    tokens, asking = (graph.Slice(each, [0], [1], [1]) if only_class else each for each in (tokens, normed))
    sources, gains = (asking, normed, normed), ((weight.shape[1] / HEADS) ** -0.5, 1, 1)
    orders = ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    query, keys, values = (
        graph.Transpose(graph.Reshape(graph.linear(source, matrix, shift, gain), [0, 0, HEADS, -1]), perm=order)
        for source, matrix, shift, gain, order in zip(
            sources, np.split(weight, 3), np.split(bias, 3), gains, orders, strict=True
        )
    )
    mixed = graph.MatMul(graph.Softmax(graph.MatMul(query, keys), axis=-1), values)
    mixed = graph.Reshape(graph.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, -1])
    tokens = graph.Add(
        tokens, graph.linear(mixed, *graph.take(f"{name}.attn.proj"), graph.weights.pop(f"{name}.ls1.gamma"))
    )
    hidden = graph.linear(graph.norm(tokens, f"{name}.norm2"), *graph.take(f"{name}.mlp.fc1"))
    gelu = graph.Mul(hidden, graph.Mul(graph.Add(graph.Erf(graph.Div(hidden, math.sqrt(2))), 1.0), 0.5))
    return graph.Add(tokens, graph.linear(gelu, *graph.take(f"{name}.mlp.fc2"), graph.weights.pop(f"{name}.ls2.gamma")))
