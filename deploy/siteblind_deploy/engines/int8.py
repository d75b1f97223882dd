"""Quantises an encoder's matrix products and convolutions to int8, for OpenVINO.

Each input channel gets a scale and an offset of its own, which are folded into the weights, and the mean error goes
into the bias. With one range for a whole tensor, as general tools use, ResNet-50 falls to a cosine of 0.7.
The ranges come from drawn tiles, so the graph owes nothing to any patient and is the same on every replica.
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import openvino
from openvino import opset13 as ops
from openvino.passes import ConstantFolding, Manager

from siteblind._util.cache import cached_folder
from siteblind._util.files import contents_digest, file_sha256, short_digest
from siteblind.triton import contract
from siteblind.types import Floats

TILES, SEED = 32, 1
SMOOTHING = 0.4
"""A channel's step grows by this power of its range. Higher gives finer steps, but less room for unlike tissue."""
NARROWEST = 0.1
"""A channel counts as at least this share of the median range, because tissue may excite one that is quiet here."""
OUTLIER, OUTLIER_IN_MLP = 10, 4
"""A layer stays wide if a channel's range is this many medians. In a ViT's MLP, such channels fire on a few tokens,
with a strength that depends on the tissue, and one such layer in int8 can cost 0.01 of cosine."""


class Ranges(NamedTuple):
    """Each has a value for each of a layer's input channels."""

    low: Floats
    high: Floats
    mean: Floats


def int8_graph(graph: Path) -> Path:
    """Return the quantised form of a graph: the one in its repository, or else one from the cache."""
    if (own := graph.parent / contract.INT8_FILE).exists():
        return own

    def build(folder: Path) -> None:
        openvino.save_model(quantised(graph), folder / own.name, compress_to_fp16=False)

    key = short_digest(contents_digest(graph), file_sha256(Path(__file__)), openvino.__version__)
    return cached_folder("int8", key, build) / own.name


def quantised(graph: Path) -> Any:
    model = openvino.Core().read_model(contract.main_file(graph).resolve())
    model.reshape([contract.CPU_CHUNK, *model.input().partial_shape[1:]])
    (passes := Manager()).register_pass(ConstantFolding())
    passes.run_passes(model)
    # The first layer reads pixels. It stays wide, as do attention, norms and the residual stream.
    layers, inputs = list(filter(_has_weights, model.get_ordered_ops()))[1:], dict[Any, Any]()
    for layer, ranges in zip(layers, _ranges(model, layers), strict=True):
        if not _stays_wide(layer, ranges):
            _quantise(layer, ranges, inputs)
    model.validate_nodes_and_infer_types()
    return model


def _is_convolution(layer: Any) -> bool:
    return bool(layer.get_type_name() == "Convolution")


def _has_weights(node: Any) -> bool:
    is_product = node.get_type_name() == "MatMul" and not node.get_transpose_a() and len(node.get_input_shape(1)) == 2
    # A layer that sees one token of each tile costs nothing, and too few of its values are seen to know their range.
    is_product = is_product and np.prod(list(node.get_input_shape(0))[:-1]) > contract.CPU_CHUNK
    return (is_product or _is_convolution(node)) and node.input_value(1).get_node().get_type_name() == "Constant"


def _stays_wide(layer: Any, ranges: Ranges) -> bool:
    if _is_convolution(layer):
        return bool(ranges.low.min() < 0)  # Padding must stay zero, which rules out an offset.
    spans = ranges.high - ranges.low
    ends_mlp = len(spans) > list(layer.get_output_shape(0))[-1]
    return bool(spans.max() > (OUTLIER_IN_MLP if ends_mlp else OUTLIER) * np.median(spans))


def _ranges(model: Any, layers: list[Any]) -> list[Ranges]:
    from siteblind_deploy.engines.synthetic_tiles import varied_tiles  # A cached graph needs no OpenCV.

    outputs = []
    for layer in layers:
        axes = np.delete(np.arange(len(layer.get_input_shape(0))), 1 if _is_convolution(layer) else -1)
        outputs += [reduce(layer.input_value(0), axes) for reduce in (ops.reduce_min, ops.reduce_max, ops.reduce_mean)]
    probe = openvino.Model(outputs, model.get_parameters())
    run = openvino.Core().compile_model(probe, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    tiles = varied_tiles(model.input().shape[1], TILES, SEED)
    found = list(zip(*(run(chunk).to_tuple() for chunk in np.split(tiles, TILES // contract.CPU_CHUNK)), strict=True))
    triples = zip(found[0::3], found[1::3], found[2::3], strict=True)
    return [Ranges(np.min(low, axis=0), np.max(high, axis=0), np.mean(mean, axis=0)) for low, high, mean in triples]


def _quantise(layer: Any, ranges: Ranges, inputs: dict[Any, Any]) -> None:
    """Replace a layer. `inputs` has the quantised inputs so far, which layers with the same input share."""
    is_convolution, weights = _is_convolution(layer), layer.input_value(1).get_node().data.astype(np.float32)
    weights = weights if is_convolution or layer.get_transpose_b() else weights.T
    spans = ranges.high - (0 if is_convolution else ranges.low)
    spans = np.maximum(spans, NARROWEST * np.median(spans) + 1e-6 * spans.max() + 1e-12)
    spans = spans.max() * (spans / spans.max()) ** SMOOTHING
    below = (ranges.mean - ranges.low) / (ranges.high - ranges.low + 1e-12)  # Spare room goes to the longer tail.
    low = np.zeros_like(spans) if is_convolution else ranges.mean - below * spans
    # From here on, each broadcasts over the input's channels and over the weights' second axis alike.
    shape, rest = (-1, *[1] * (weights.ndim - 2)), tuple(range(1, weights.ndim))
    low, step, mean = (each.reshape(shape) for each in (low, spans / 255, ranges.mean))
    scale = np.abs(weights * step).max(axis=rest, keepdims=True).clip(1e-20) / 127
    whole = np.round(weights * step / scale)
    bias = (weights * mean - whole * scale * (mean - low) / step).sum(axis=rest).reshape(shape)
    source = layer.input_value(0)
    if (key := (source.get_node().get_name(), source.get_index(), is_convolution)) not in inputs:
        inputs[key] = ops.fake_quantize(source, *map(_constant, (low, low + 255 * step, 0, 255)), 256)
    narrow = ops.multiply(ops.convert(ops.constant(whole.astype(np.int8)), "f32"), _constant(scale))
    if is_convolution:
        geometry = (layer.get_strides(), layer.get_pads_begin(), layer.get_pads_end(), layer.get_dilations())
        product = ops.convolution(inputs[key], narrow, *geometry, layer.get_auto_pad())
    else:
        product = ops.matmul(inputs[key], narrow, False, True)
    layer.output(0).replace(ops.add(product, _constant(bias)).output(0))


def _constant(values: Any) -> Any:
    return ops.constant(np.asarray(values, np.float32))
