"""Runs a model's graph, and changes its profiles, without PyTorch."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

from siteblind._util.concurrency import usable_cores
from siteblind.triton import contract
from siteblind.types import Floats, Integers
from siteblind_training.profiles.profile import Profile, stacked

BATCH_ROWS = 1024
ERRORS_ONLY = 3


class GraphOutput:
    """Computes one output of a model's graph, and nothing that only the others need."""

    def __init__(self, graph: bytes, output: str) -> None:
        model = onnx.load_from_string(graph)
        self._inputs, options = [each.name for each in model.graph.input], onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = usable_cores(), ERRORS_ONLY
        part = onnx.utils.Extractor(model).extract_model(self._inputs, [output])
        self._session = onnxruntime.InferenceSession(part.SerializeToString(), options, ["CPUExecutionProvider"])

    def __call__(self, features: Floats, sites: Integers | int = 0) -> Floats:
        """`sites` has the number of each row's profile."""
        numbers, found = np.broadcast_to(sites, len(features)).astype(np.int32)[:, None], []
        for start in range(0, max(1, len(features)), BATCH_ROWS):
            rows = slice(start, start + BATCH_ROWS)
            given = {contract.FEATURES: np.ascontiguousarray(features[rows], np.float32), contract.SITE: numbers[rows]}
            found.append(self._session.run(None, {name: given[name] for name in self._inputs})[0])
        return np.concatenate(found)


def with_profiles(graph: bytes, profiles: dict[int, Profile]) -> bytes:
    """Return the model's graph with these profiles under their numbers, and all else exactly as it was."""
    model = onnx.load_from_string(graph)
    for name, rows in stacked(list(profiles.values())).items():
        (tensor,) = (each for each in model.graph.initializer if each.name.endswith(name))
        table = numpy_helper.to_array(tensor)
        table = np.resize(table, (max(len(table), max(profiles) + 1), *table.shape[1:]))
        table[list(profiles)] = rows
        tensor.CopyFrom(numpy_helper.from_array(table, tensor.name))
    return bytes(model.SerializeToString())
