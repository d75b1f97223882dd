"""The starter model with an encoder that does almost nothing: real Triton, at the speed of everything else."""

import shutil

import onnx

from siteblind.model.card import ModelCard
from siteblind.triton import contract
from siteblind.triton.repository import graph_path, parameter, read_config, write_config
from siteblind_deploy import local_triton
from tests.support.programs import ROOT

GRAPH = """
<ir_version: 9, opset_import: ["" : 18]>
idle (uint8[N, 224, 224, 3] tiles) => (float[N, 384] features, float[N, 384] adaptor_input)
<int64[2] starts = {112, 0}, int64[2] ends = {113, 128}, int64[2] axes = {1, 2}, float white = {255}>
{
    row = Slice(tiles, starts, ends, axes)
    numbers = Cast<to = 1>(row)
    flat = Flatten(numbers)
    features = Div(flat, white)
    adaptor_input = Identity(features)
}
"""


def idle_repository(folder, **card_changes):
    shutil.copytree(ROOT / "model_repository", folder, ignore=shutil.ignore_patterns("model.onnx"), dirs_exist_ok=True)
    shutil.copy(graph_path(ROOT / "model_repository", contract.ADAPTOR), graph_path(folder, contract.ADAPTOR))
    graph_path(folder, contract.BACKBONE).parent.mkdir(exist_ok=True)
    onnx.save(onnx.parser.parse_model(GRAPH), graph_path(folder, contract.BACKBONE))
    config = read_config(folder, contract.ENSEMBLE)
    card = ModelCard.model_validate_json(parameter(config, contract.CARD_PARAMETER))
    config.parameters[contract.CARD_PARAMETER].string_value = card.model_copy(update=card_changes).model_dump_json()
    write_config(folder, config)
    return folder


def idle_triton(repository, **options):
    return local_triton(repository, engine="onnxruntime-cpu", **options)
