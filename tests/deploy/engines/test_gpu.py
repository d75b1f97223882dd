"""The GPU engines through real Triton. Needs no download."""

from contextlib import closing

import numpy as np
import pytest
import torch
from tritonclient import grpc
from tritonclient.utils import InferenceServerException

from siteblind.errors import ServerStoppedError
from siteblind.triton.connection import Connection
from siteblind.triton.engines import GPU_ENGINES, REFERENCE
from siteblind_deploy import local_triton
from siteblind_deploy.engines.loading import available_engines, load_engine
from siteblind_deploy.engines.parity import mean_cosine
from siteblind_deploy.engines.synthetic_tiles import synthetic_tiles
from siteblind_training.adaptor.paper import PaperSettings
from siteblind_training.audit.metrics import macro_auc
from siteblind_training.cohort.rows import Rows
from siteblind_training.export.backbone import export_backbone
from siteblind_training.export.repository import cached_backbone_repository
from siteblind_training.fitting import fit_model
from tests.support.cohorts import QUICK, feature_cohort
from tests.support.faults import engine_faults
from tests.support.small_models import timm_folder

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return export_backbone(str(timm_folder(tmp_path_factory.mktemp("gpu") / "for the gpu")))


@pytest.mark.parametrize("engine", GPU_ENGINES)
def test_each_tile_gets_its_own_features_across_chunks(backbone, engine):
    if engine not in available_engines():
        pytest.skip(f"needs {engine}")
    tiles = synthetic_tiles(64, 150)
    expected, repository = (
        load_engine(REFERENCE, backbone.graph).run(tiles)["features"],
        cached_backbone_repository(backbone),
    )
    if engine == "pytorch-fp8":  # Too coarse for the gate, with weights as random as these.
        assert (
            mean_cosine(load_engine(engine, repository / "backbone/1/model.onnx").run(tiles)["features"], expected)
            > 0.99
        )
        return
    with (
        local_triton(repository, engine=engine.removesuffix("-fp16")) as triton,
        closing(Connection(triton.address)) as client,
    ):
        replies = list(client.stream("backbone", [tiles[:3], tiles[3:140], tiles[140:]], ["features"]))
    assert triton.engine == engine
    np.testing.assert_allclose(np.concatenate([reply["features"] for reply in replies]), expected, atol=0.1)


def infer(address, tiles):
    with grpc.InferenceServerClient(address) as client:
        tensor = grpc.InferInput("tiles", tiles.shape, "UINT8").set_data_from_numpy(tiles)
        return client.infer("backbone", [tensor]).as_numpy("features")


def test_only_a_dead_gpu_ends_the_server(backbone):
    tiles = synthetic_tiles(64, 8)[4:, None]
    faults = engine_faults(dict(zip(("fail", "exhaust the gpu", "break the gpu"), tiles[1:, 0], strict=True)))
    with faults, local_triton(cached_backbone_repository(backbone), engine="pytorch-bf16", shared=True) as triton:
        expected = infer(triton.address, tiles[0])
        for bad, cause in ((tiles[1], "a bad tile"), (tiles[2], "out of memory")):
            with pytest.raises(InferenceServerException, match=cause):
                infer(triton.address, bad)
            np.testing.assert_array_equal(infer(triton.address, tiles[0]), expected)
        with pytest.raises(InferenceServerException, match="UNAVAILABLE"):
            infer(triton.address, tiles[3])
        assert isinstance(triton.stopped.exception(60), ServerStoppedError)


def test_tiles_and_features_may_lie_in_a_clients_gpu_memory(backbone):
    from tritonclient.utils import cuda_shared_memory as memory

    tiles = synthetic_tiles(64, 5)
    with local_triton(cached_backbone_repository(backbone), engine=REFERENCE) as triton:
        client, expected = grpc.InferenceServerClient(triton.address), infer(triton.address, tiles)
        tensors = grpc.InferInput("tiles", tiles.shape, "UINT8"), grpc.InferRequestedOutput("features")
        regions = []
        for tensor, size in zip(tensors, (tiles.nbytes, expected.nbytes), strict=True):
            regions.append(memory.create_shared_memory_region(tensor.name(), size, 0))
            client.register_cuda_shared_memory(tensor.name(), memory.get_raw_handle(regions[-1]), 0, size)
            tensor.set_shared_memory(tensor.name(), size)
        memory.set_shared_memory_region(regions[0], [tiles])
        client.infer("backbone", tensors[:1], outputs=tensors[1:])
        np.testing.assert_array_equal(memory.get_contents_as_numpy(regions[1], np.float32, expected.shape), expected)


def test_two_instances_on_one_gpu_keep_their_batches_apart(backbone):
    tiles = synthetic_tiles(64, 200)
    batches = [np.roll(tiles, shift, axis=0) for shift in range(60)]
    with (
        local_triton(cached_backbone_repository(backbone), engine="pytorch-bf16") as triton,
        closing(Connection(triton.address)) as client,
    ):
        expected = infer(triton.address, tiles)
        for shift, reply in enumerate(client.stream("backbone", batches, ["features"])):
            np.testing.assert_allclose(reply["features"], np.roll(expected, shift, axis=0), atol=1e-3)


def test_both_methods_train():
    rows = Rows.of(*feature_cohort())
    for fitted in (fit_model(rows, QUICK), fit_model(rows, PaperSettings(epochs=3))):
        assert macro_auc(rows.label, fitted.outputs(rows, named=False)["probabilities"]) > 0.9
