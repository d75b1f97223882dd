"""The adaptor's ONNX graph. The adversary is no part of it."""

import onnx
import torch
from torch import Tensor, nn

from siteblind.triton import contract
from siteblind_training.adaptor.network import Adaptor
from siteblind_training.export.graph import to_onnx


class _Served(nn.Module):
    def __init__(self, adaptor: Adaptor, distance: nn.Module) -> None:
        super().__init__()
        self.adaptor, self.distance = adaptor, distance

    def outputs(self, features: Tensor, site: Tensor) -> dict[str, Tensor]:
        corrected = self.adaptor.corrected(features, site := site.squeeze(1))
        found = self.adaptor.outputs(corrected, site) | {contract.DISTANCE: self.distance(corrected)}
        return {name: found[name] for name in contract.ADAPTOR_OUTPUTS if name in found}

    def forward(self, features: Tensor, site: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.outputs(features, site).values())


def adaptor_graph(adaptor: Adaptor, distance: nn.Module, example: Tensor) -> tuple[bytes, dict[str, int]]:
    """Return the graph and the width of each of its outputs. `example` is two rows of features."""
    served = _Served(adaptor, distance).requires_grad_(False)
    inputs = {contract.FEATURES: example, contract.SITE: torch.zeros(2, 1, dtype=torch.int32)}
    widths = {name: values.shape[1] for name, values in served.eval().outputs(*inputs.values()).items()}
    model = to_onnx(served, inputs, list(widths)).model_proto
    graph = model.graph
    del graph.value_info[:]  # They tie the two inputs to one batch size, and the tables to their number of profiles.
    if any(contract.SITE in node.input for node in graph.node):
        # An input that is also an initialiser is optional. Its one row then serves the whole batch.
        graph.input[1].type.tensor_type.shape.dim[0].dim_param = "sites"
        graph.initializer.append(onnx.helper.make_tensor(contract.SITE, onnx.TensorProto.INT32, [1, 1], [0]))
    else:
        del graph.input[1]
    return model.SerializeToString(), widths
