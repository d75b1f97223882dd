import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from siteblind.errors import ModelError
from siteblind.triton.engines import REFERENCE
from siteblind_deploy.engines.loading import load_engine
from siteblind_deploy.engines.synthetic_tiles import synthetic_tiles
from siteblind_training.encoders.lookup import encoder_of
from siteblind_training.encoders.network import load_backbone
from siteblind_training.export.backbone import export_backbone


def test_the_assembled_graph_computes_what_timm_does():
    exported, tiles = export_backbone("dinov2-small"), synthetic_tiles(224, 3)
    with torch.no_grad():
        expected = load_backbone(encoder_of(exported.card, None))(torch.tensor(tiles))
    np.testing.assert_allclose(load_engine(REFERENCE, exported.graph).run(tiles)["features"], expected, atol=1e-3)


def test_weights_of_another_network_are_refused(tmp_path):
    save_file({"weight": np.zeros(3, np.float32)}, tmp_path / "model.safetensors")
    with pytest.raises(ModelError, match="do not fit"):
        export_backbone("dinov2-small", tmp_path)
