"""What a user types finds the encoder that they mean, and the card pins it down."""

import json

import huggingface_hub
import pytest

from siteblind.errors import ModelError
from siteblind_training.encoders.lookup import encoder_of, find_encoder
from siteblind_training.encoders.store import Store
from siteblind_training.export.backbone import export_backbone
from tests.support.small_models import timm_folder


def test_a_path_is_never_taken_for_a_catalogued_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ModelError, match="no folder"):
        find_encoder("./resnet50")
    folder = timm_folder(tmp_path / "resnet50")
    for name in ("./resnet50", "resnet50/", str(folder)):
        assert find_encoder(name).weights.resolve().parent == folder


def test_a_timeout_of_years_does_not_crash_a_download(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    huggingface_hub.close_session()  # The overflow came with a new connection.
    assert Store("timm/resnet50.tv_in1k").require("config.json").is_relative_to(tmp_path)


def test_the_same_weights_with_another_normalisation_are_another_encoder(tmp_path):
    first = export_backbone(str(folder := timm_folder(tmp_path / "own")))
    config = json.loads((folder / "config.json").read_text())
    config["pretrained_cfg"]["mean"] = [0.1] * 3
    (folder / "config.json").write_text(json.dumps(config))
    second = export_backbone(str(folder))
    assert first.graph.read_bytes() != second.graph.read_bytes()
    assert (first.card.normalisation[0], second.card.normalisation[0]) == ((0.7,) * 3, (0.1,) * 3)
    with pytest.raises(ModelError, match="another configuration"):
        encoder_of(first.card, folder)


def test_titans_folder_gives_its_tile_encoder_and_not_its_slide_model(tmp_path):
    for name in ("model.safetensors", "conch_v1_5_pytorch_model.bin"):
        (tmp_path / name).touch()
    assert find_encoder("titan", tmp_path).weights.name == "conch_v1_5_pytorch_model.bin"
