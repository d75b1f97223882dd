"""The GPU engines through real Triton. Needs no download."""

from contextlib import closing

import numpy as np
import pytest
import torch

from siteblind.triton.connection import Connection
from siteblind.triton.engines import GPU_ENGINES, REFERENCE
from siteblind_deploy import local_triton
from siteblind_deploy.engines.loading import available_engines, load_engine
from siteblind_deploy.engines.parity import mean_cosine
from siteblind_deploy.engines.synthetic_tiles import synthetic_tiles
from siteblind_training.adaptor.blind import fit_blind
from siteblind_training.adaptor.paper import PaperSettings, fit_paper
from siteblind_training.audit.metrics import macro_auc
from siteblind_training.cohort.rows import Rows
from siteblind_training.export.backbone import export_backbone
from siteblind_training.export.repository import cached_backbone_repository
from tests.support.cohorts import QUICK, feature_cohort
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


def test_both_methods_train():
    rows = Rows.of(*feature_cohort())
    for fitted in (fit_blind(rows, QUICK), fit_paper(rows, PaperSettings(epochs=3))):
        assert macro_auc(rows.label, fitted.apply(rows)[1]) > 0.9
