"""Each encoder loads its maker's layout strictly and exports faithfully, here at a depth of one block."""

import json
import os
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import errors
from safetensors.torch import load_file, save_file
from torch import nn

from siteblind.errors import ModelError
from siteblind.triton.connection import Connection
from siteblind_deploy import local_triton
from siteblind_deploy.engines.loading import load_engine
from siteblind_deploy.engines.synthetic_tiles import synthetic_tiles
from siteblind_training.encoders import store
from siteblind_training.encoders.catalogue import ENCODERS, REVISIONS, catalogued
from siteblind_training.encoders.conch import QueryPool
from siteblind_training.encoders.lookup import find_encoder
from siteblind_training.encoders.network import load_backbone
from siteblind_training.encoders.timm_models import create_trunk
from siteblind_training.export import onnx_file
from siteblind_training.export.backbone import export_backbone
from siteblind_training.export.repository import cached_backbone_repository
from tests.support.programs import run
from tests.support.small_models import randomised, tensorrt_plan, timm_folder
from tests.training.encoders.makers_vectors import ROUTES, VECTORS, pictures

PUBLISHED_MILLIONS = {
    "resnet50": 23.5,
    "gigapath": 1135.0,
    "uni": 303.4,
    "uni2-h": 681.4,
    "h-optimus-0": 1134.8,
    "h0-mini": 85.7,
    "virchow": 631.2,
    "virchow2": 631.2,
    "musk": 304,
}


@pytest.mark.parametrize("name", PUBLISHED_MILLIONS)
def test_parameter_counts_are_the_published_ones(name):
    with torch.device("meta"):
        count = sum(weight.numel() for weight in create_trunk(ENCODERS[name]).parameters())
    assert count / 1e6 == pytest.approx(PUBLISHED_MILLIONS[name], abs=0.11)


def prefixed(prefix, module):
    return {prefix + key: value for key, value in module.state_dict().items()}


def timm_maker(spec):
    model = randomised(create_trunk(spec))
    if spec.pooling == "class_and_mean":
        first_patch = {"virchow": 1, "virchow2": 5}[spec.name]
        return model.state_dict(), lambda x: torch.cat(
            [(t := model.forward_features(x))[:, 0], t[:, first_patch:].mean(1)], 1
        )
    return model.state_dict(), lambda x: model.forward_features(
        x[..., 16:240, 16:240] if spec.name == "gigapath" else x
    )[:, 0]


def conch_maker(spec):
    trunk, attention = (
        randomised(create_trunk(spec)),
        randomised(nn.MultiheadAttention(512, 8, kdim=768, vdim=768, batch_first=True)),
    )
    norms, query = (
        randomised(nn.ModuleDict({"ln_q": nn.LayerNorm(512), "ln_k": nn.LayerNorm(768)})),
        torch.randn(1, 512),
    )
    last, pool = randomised(nn.LayerNorm(512)), "visual.attn_pool_contrast."
    weights = prefixed("visual.trunk.", trunk) | prefixed(f"{pool}attn.", attention) | prefixed(pool, norms)
    weights |= prefixed("visual.ln_contrast.", last) | {
        f"{pool}query": query,
        "visual.proj_contrast": torch.eye(512),
        "text.cls_emb": query[0] + 1,
    }

    def forward(x):
        tokens = norms.ln_k(trunk.forward_features(x))
        return last(attention(norms.ln_q(query).expand(len(x), 1, -1), tokens, tokens)[0][:, 0])

    return weights, forward


def conch_v15_maker(spec):
    trunk, pool, last = map(
        randomised, (create_trunk(spec, img_size=224), QueryPool(768, 1024, False), nn.LayerNorm(768))
    )

    def forward(x):
        grid = trunk.pos_embed[:, 1:].reshape(1, 14, 14, -1).permute(0, 3, 1, 2)
        positions = nn.functional.interpolate(grid, scale_factor=28.1 / 14, mode="bicubic")
        patches = (trunk.patch_embed.proj(x) + positions).flatten(2).transpose(1, 2)
        tokens = torch.cat([(trunk.cls_token + trunk.pos_embed[:, :1]).expand(len(x), 1, -1), patches], 1)
        return last(pool(trunk.norm(trunk.blocks(tokens))))

    return prefixed("trunk.", trunk) | prefixed("attn_pool_contrast.", pool) | prefixed("ln_contrast.", last), forward


def musk_maker(spec):
    model = randomised(create_trunk(spec, norm_layer=lambda *size, **options: nn.LayerNorm(*size, eps=1e-5, **options)))
    block, layer = model.blocks[0], "encoder.layers.0."
    parts = {
        "vision_embed.proj.": model.patch_embed.proj,
        "encoder.layer_norm.A.": model.norm,
        f"{layer}self_attn_layer_norm.A.": block.norm1,
        f"{layer}final_layer_norm.A.": block.norm2,
        f"{layer}self_attn.inner_attn_ln.A.": block.attn.norm,
        f"{layer}self_attn.out_proj.A.": block.attn.proj,
        f"{layer}ffn.A.fc1.": block.mlp.fc1,
        f"{layer}ffn.A.ffn_layernorm.": block.mlp.norm,
        f"{layer}ffn.A.fc2.": block.mlp.fc2,
    }
    weights = {key: value for prefix, part in parts.items() for key, value in prefixed(prefix, part).items()}
    for kind, stacked in block.attn.qkv.state_dict().items():
        weights |= {
            f"{layer}self_attn.{n}_proj.A.{kind}": part for n, part in zip("qkv", stacked.chunk(3), strict=True)
        }
    weights["encoder.embed_positions.A.weight"] = torch.cat([torch.ones(2, 1024), model.pos_embed[0]])
    weights |= {"vision_embed.cls_token": model.cls_token, "encoder.layer_norm.B.weight": torch.ones(1024)}
    return {f"beit3.{key}": value.clone() for key, value in weights.items()}, model


def transformers_maker(spec, folder):
    giant = {"hidden_size": 1536, "num_attention_heads": 24, "image_size": 518, "use_swiglu_ffn": True}
    config = {
        "phikon": transformers.ViTConfig(num_hidden_layers=1),
        "phikon-v2": transformers.Dinov2Config(
            num_hidden_layers=1, hidden_size=1024, num_attention_heads=16, patch_size=16
        ),
        "midnight": transformers.Dinov2Config(num_hidden_layers=1, **giant),
    }[spec.name]
    model = randomised(transformers.AutoModel.from_config(config))
    model.save_pretrained(folder)
    return lambda x: torch.cat([(t := model(x).last_hidden_state)[:, 0], t[:, 1:].mean(1)], 1)[:, : spec.width]


@pytest.mark.parametrize("name", [name for name in ENCODERS if not ENCODERS[name].weights_sha256])
def test_the_exported_graph_computes_what_the_makers_layout_means(name, tmp_path, monkeypatch):
    spec = replace(ENCODERS[name], arguments={**ENCODERS[name].arguments, "depth": 1})
    monkeypatch.setitem(ENCODERS, name, spec)
    monkeypatch.setenv("SITEBLIND_CACHE", str(tmp_path / "cache"))
    if spec.layout == "transformers":
        forward = transformers_maker(spec, tmp_path)
    else:
        weights, forward = {
            "timm": timm_maker,
            "conch": conch_maker,
            "conch-v1.5": conch_v15_maker,
            "musk": musk_maker,
        }[spec.layout](spec)
        (torch.save if spec.weights_file.endswith(".bin") else save_file)(weights, tmp_path / spec.weights_file)
    tiles = synthetic_tiles(spec.input_px, 3)
    mean, spread = (torch.tensor(values).view(3, 1, 1) for values in spec.normalisation)
    exported = export_backbone(name, tmp_path)
    expected = forward((torch.tensor(tiles).permute(0, 3, 1, 2) / 255 - mean) / spread)
    for engine in ("onnxruntime-cpu", "openvino-fp32"):
        np.testing.assert_allclose(load_engine(engine, exported.graph).run(tiles)["features"], expected, atol=2e-3)
    assert tensorrt_plan(exported.graph, tmp_path)
    assert (exported.card.width, exported.card.licence) == (spec.width, spec.licence)


@pytest.mark.parametrize("name", ROUTES)
@torch.no_grad()
def test_real_weights_give_the_vectors_of_their_makers_own_route(name):
    with np.load(VECTORS) as stored:
        expected = stored[name.replace("/", "--")]
    found = load_backbone(find_encoder(name))(torch.tensor(pictures()))
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_hub_downloads_are_pinned_to_a_commit(monkeypatch):
    asked = []
    monkeypatch.setattr(store, "try_to_load_from_cache", lambda *_, revision: asked.append(revision) or __file__)
    find_encoder("phikon")
    assert asked == [REVISIONS["owkin/phikon"]]
    assert {spec.name for spec in ENCODERS.values() if spec.repository not in REVISIONS} == {"musk", "h0-mini"}


def test_a_graph_with_external_weights_is_served(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_file, "LARGEST_SINGLE_FILE", 1)
    monkeypatch.setenv("SITEBLIND_CACHE", str(tmp_path / "cache"))
    folder, tiles = timm_folder(tmp_path / "small"), synthetic_tiles(64, 3)
    exported = export_backbone(str(folder))
    assert (len(list(exported.graph.iterdir())), exported.card.licence) == (2, "cc-by-nc-4.0")
    assert str(tmp_path) not in exported.card.to_json()
    with local_triton(cached_backbone_repository(exported), engine="onnxruntime") as triton:
        (reply,) = Connection(triton.address).stream("backbone", [tiles], ["features"])
    np.testing.assert_allclose(
        reply["features"], load_backbone(find_encoder(str(folder)))(torch.tensor(tiles)), atol=1e-3
    )


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda weights: weights.pop("blocks.0.norm1.bias"), "lack blocks.0.norm1.bias"),
        (lambda weights: weights.update(extra=torch.ones(1)), "no place for extra"),
        (lambda weights: weights.update(cls_token=torch.ones(1)), "do not fit"),
    ],
)
def test_weights_load_strictly(tmp_path, spoil, message):
    file = timm_folder(tmp_path / "small") / "model.safetensors"
    weights = {key: value.clone() for key, value in load_file(file).items()}
    spoil(weights)
    save_file(weights, file)
    with pytest.raises(ModelError, match=message):
        load_backbone(find_encoder(str(file.parent)))


def test_no_code_from_a_models_folder_runs(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weight": Trap()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(ModelError, match="more than weights"):
        load_backbone(find_encoder("uni", tmp_path))
    save_file({}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "vit", "auto_map": {"AutoModel": "own.Model"}}))
    with pytest.raises(ModelError, match="no remote code"):
        load_backbone(find_encoder("phikon", tmp_path))
    assert not (tmp_path / "ran").exists()


def test_a_gated_model_says_how_to_get_access(monkeypatch):
    def refuse(*_, revision):
        raise errors.GatedRepoError.__new__(errors.GatedRepoError)

    monkeypatch.setattr(store, "try_to_load_from_cache", refuse)
    with pytest.raises(ModelError, match=r"access at https://huggingface.co/MahmoodLab/UNI2-h.*hf auth login"):
        find_encoder("UNI2_H")


def test_the_list_shows_width_licence_and_gating():
    (line,) = (line for line in run("encoders").stdout.splitlines() if "Virchow2" in line)
    assert {"virchow2", "2560", "CC-BY-NC-ND-4.0", "gated"} <= set(line.split())
    assert catalogued("TITAN").name == "conch-v1.5"
