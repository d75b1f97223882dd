"""What can be shown of the GPU engines without a GPU."""

import shutil
import socket
import urllib.request

import numpy as np
import onnx
import pytest
import torch
from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from siteblind.errors import ModelError
from siteblind.triton.engines import REFERENCE
from siteblind.triton.repository import graph_path
from siteblind_deploy import local_triton
from siteblind_deploy.engines import selection
from siteblind_deploy.engines.loading import has_gpu, load_engine
from siteblind_deploy.engines.parity import mean_cosine
from siteblind_deploy.engines.runtimes.pytorch import pytorch_engine
from siteblind_deploy.engines.synthetic_tiles import synthetic_tiles
from siteblind_deploy.engines.trial import Trials
from siteblind_training import export_repository
from siteblind_training.export.backbone import export_backbone
from siteblind_training.export.repository import cached_backbone_repository
from siteblind_training.model_folder import STARTER
from tests.support.small_models import tensorrt_plan, timm_folder

TILES = synthetic_tiles(224, 5)


@pytest.fixture(scope="module")
def reference(starter_repository):
    return load_engine(REFERENCE, graph_path(starter_repository, "backbone")).run(TILES)["features"]


@pytest.fixture(scope="module")
def for_tensorrt(tmp_path_factory):
    export_repository(STARTER, folder := tmp_path_factory.mktemp("tensorrt"), "tensorrt")
    return folder


def test_the_fp16_graph_keeps_norms_in_fp32_and_passes_for_the_original(for_tensorrt, reference):
    half = for_tensorrt / "backbone/1/model.fp16.onnx"
    onnx.checker.check_model(half, full_check=True)
    graph = onnx.load(half).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.output)}
    for kind, expected in (("LayerNormalization", onnx.TensorProto.FLOAT), ("MatMul", onnx.TensorProto.FLOAT16)):
        assert {types[node.output[0]] for node in graph.node if node.op_type == kind} == {expected}
    assert mean_cosine(load_engine(REFERENCE, half).run(TILES)["features"], reference) > 0.9999


def test_nvidias_backend_gets_a_config_with_a_profile_and_cuda_graphs(for_tensorrt):
    config = text_format.Parse((for_tensorrt / "backbone/configs/tensorrt.pbtxt").read_text(), ModelConfig())
    assert (config.backend, config.instance_group[0].profile, config.optimization.cuda.graphs) == (
        "tensorrt",
        ["0"],
        True,
    )
    assert [
        spec.batch_size for spec in config.optimization.cuda.graph_spec
    ] == config.dynamic_batching.preferred_batch_size


@pytest.mark.parametrize("encoder", ["resnet50", "dinov2-small"])
def test_tensorrt_builds_the_real_encoders(encoder, tmp_path):
    assert tensorrt_plan(export_backbone(encoder).graph, tmp_path)


def test_a_plan_that_fails_the_gate_gives_way_to_the_next_engine(for_tensorrt, monkeypatch, caplog):
    true = Trials(graph_path(for_tensorrt, "backbone"), 224).of(REFERENCE)
    monkeypatch.setattr(selection, "available_engines", lambda: [REFERENCE, "tensorrt-fp16"])
    for plan, expected in ((true, ("tensorrt-fp16", [])), (true * np.inf, (REFERENCE, ["tensorrt-fp16"]))):
        monkeypatch.setattr(Trials, "of", lambda _, name, plan=plan: true if name == REFERENCE else plan)
        assert selection.select_engine(for_tensorrt) == selection.Selection(*expected)
    assert "tensorrt-fp16 fails the parity gate" in caplog.text


@pytest.mark.skipif(has_gpu(), reason="needs a machine without a GPU")
def test_a_metric_says_which_engine_serves_and_which_could_not(for_tensorrt):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with local_triton(for_tensorrt, metrics_port=port) as triton:
        metrics = (
            urllib.request.build_opener(urllib.request.ProxyHandler({}))
            .open(f"http://127.0.0.1:{port}/metrics")
            .read()
            .decode()
        )
    assert f'siteblind_engine{{engine="{triton.engine}",state="serving"}} 1' in metrics
    assert 'siteblind_engine{engine="tensorrt",state="rejected"} 1' in metrics


def test_the_pytorch_engine_serves_from_the_repositorys_own_weights_in_chunks(reference, tmp_path):
    export_repository(STARTER, tmp_path, "pytorch")
    assert (tmp_path / "backbone/1/weights/model.safetensors").is_file()
    features = pytorch_engine(graph_path(tmp_path, "backbone"), "bf16", torch.device("cpu"), chunk=2).run(TILES)[
        "features"
    ]
    assert min(mean_cosine(ours[None], theirs[None]) for ours, theirs in zip(features, reference, strict=True)) > 0.998


@pytest.fixture
def small(tmp_path):
    cached = cached_backbone_repository(export_backbone(str(timm_folder(tmp_path / tmp_path.name))))
    return shutil.copytree(cached, tmp_path / "repository")


def test_pytorch_finds_weights_that_have_moved_since_their_export(tmp_path):
    first = timm_folder(tmp_path / "first/moved")
    cached_backbone_repository(export_backbone(str(first)))
    first.parent.rename(tmp_path / "second")
    graph = graph_path(cached_backbone_repository(export_backbone(str(tmp_path / "second/moved"))), "backbone")
    features = pytorch_engine(graph, "bf16", torch.device("cpu"), chunk=2).run(tiles := synthetic_tiles(64, 2))[
        "features"
    ]
    assert mean_cosine(features, load_engine(REFERENCE, graph).run(tiles)["features"]) > 0.998


def test_fp8_is_close_and_does_not_depend_on_the_batch(small, monkeypatch):
    monkeypatch.setattr("torchao.float8.inference.is_MI300", lambda: True)  # Its kernels run on a CPU too.
    graph, tiles = graph_path(small, "backbone"), synthetic_tiles(64, 4)
    engine = pytorch_engine(graph, "fp8", torch.device("cpu"), chunk=3)
    features = engine.run(tiles)["features"]
    assert 0.99 < mean_cosine(features, load_engine(REFERENCE, graph).run(tiles)["features"]) < 0.99999
    np.testing.assert_allclose(engine.run(tiles[::-1])["features"][::-1], features, atol=1e-2)


def test_a_server_that_is_meant_for_a_gpu_takes_the_cpu_only_when_told_to(idle, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv(selection.GPU_VARIABLE, "1")
    for choice in ("auto", "gpu", "tensorrt"):
        with pytest.raises(ModelError, match="meant for a GPU"):
            selection.select_engine(idle, choice)
    assert selection.select_engine(idle, "cpu").engine.startswith("openvino")


def test_a_plain_export_has_the_weights_that_a_pod_without_internet_needs(tmp_path):
    export_repository(STARTER, tmp_path)
    assert (tmp_path / "backbone/1/weights/model.safetensors").is_file()
