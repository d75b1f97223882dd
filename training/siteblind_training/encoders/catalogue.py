"""The encoders that have a name of their own."""

from siteblind_training.encoders.spec import BIOPTIMUS, CLIP, HALF, EncoderSpec

NON_COMMERCIAL = "CC-BY-NC-ND-4.0"
OWKIN = "Owkin non-commercial"
PICKLED = "pytorch_model.bin"
RESNET50_SHA256 = "5d061a3c593d795bfe682d9b152bafbcf550579873492def3515b46db1189888"
AT_224 = {"img_size": 224, "init_values": 1e-5}

# fmt: off
SPECS = (
    EncoderSpec(
        "resnet50", "timm/resnet50.tv_in1k", "BSD-3-Clause", 2048,
        architecture="resnet50", weights_sha256=RESNET50_SHA256, tile_px=256,
    ),
    EncoderSpec(
        "resnet50-clam", "timm/resnet50.tv_in1k", "BSD-3-Clause", 1024, "clam",
        architecture="resnet50", weights_sha256=RESNET50_SHA256, tile_px=256,
    ),
    EncoderSpec(
        "dinov2-small", "timm/vit_small_patch14_dinov2.lvd142m", "Apache-2.0", 384,
        architecture="vit_small_patch14_dinov2", arguments=AT_224, tile_px=256,
        weights_sha256="04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081",
    ),
    EncoderSpec(
        "gigapath", "prov-gigapath/prov-gigapath", "Apache-2.0, research use only", 1536,
        architecture="vit_giant_patch14_dinov2", arguments={**AT_224, "patch_size": 16},
        weights_file=PICKLED, gated=True, input_px=256, crop_px=224, tile_px=256,
    ),
    EncoderSpec(
        "uni", "MahmoodLab/UNI", NON_COMMERCIAL, 1024,
        architecture="vit_large_patch16_224", arguments=AT_224, weights_file=PICKLED, gated=True, tile_px=256,
    ),
    EncoderSpec(
        "uni2-h", "MahmoodLab/UNI2-h", NON_COMMERCIAL, 1536,
        architecture="vit_giant_patch14_224", swiglu=True, weights_file=PICKLED, gated=True, tile_px=256,
        arguments={
            **AT_224, "embed_dim": 1536, "depth": 24, "num_heads": 24, "mlp_ratio": 5.33334,
            "no_embed_class": True, "reg_tokens": 8,
        },
    ),
    EncoderSpec(
        "conch", "MahmoodLab/CONCH", NON_COMMERCIAL, 512, "conch",
        architecture="vit_base_patch16_224", arguments={"img_size": 448},
        weights_file=PICKLED, gated=True, input_px=448, normalisation=CLIP, tile_px=512,
    ),
    EncoderSpec(
        "conch-v1.5", "MahmoodLab/TITAN", NON_COMMERCIAL, 768, "conch-v1.5",
        architecture="vit_large_patch16_224", arguments={"img_size": 448, "init_values": 1.0},
        weights_file="conch_v1_5_pytorch_model.bin", gated=True, input_px=448, tile_px=512,
    ),
    EncoderSpec(
        "musk", "xiangjx/musk", NON_COMMERCIAL, 1024, "musk",
        architecture="vit_large_patch16_384", arguments={"scale_attn_norm": True, "scale_mlp_norm": True},
        gated=True, input_px=384, normalisation=HALF, tile_px=384,
    ),
    EncoderSpec(
        "h-optimus-0", "bioptimus/H-optimus-0", "Apache-2.0", 1536,
        architecture="vit_giant_patch14_reg4_dinov2", arguments=AT_224,
        weights_file=PICKLED, gated=True, normalisation=BIOPTIMUS,
    ),
    EncoderSpec(
        "h0-mini", "bioptimus/H0-mini", NON_COMMERCIAL, 768,
        architecture="vit_base_patch14_reg4_dinov2", arguments={**AT_224, "mlp_ratio": 5.33334}, swiglu=True,
        weights_file=PICKLED, gated=True, normalisation=BIOPTIMUS,
    ),
    EncoderSpec("phikon", "owkin/phikon", OWKIN, 768, "transformers"),
    EncoderSpec("phikon-v2", "owkin/phikon-v2", OWKIN, 1024, "transformers"),
    EncoderSpec(
        "virchow", "paige-ai/Virchow", "Apache-2.0", 2560,
        architecture="vit_huge_patch14_224", arguments={**AT_224, "mlp_ratio": 5.3375}, swiglu=True,
        pooling="class_and_mean", gated=True,
    ),
    EncoderSpec(
        "virchow2", "paige-ai/Virchow2", NON_COMMERCIAL, 2560,
        architecture="vit_huge_patch14_224", arguments={**AT_224, "mlp_ratio": 5.3375, "reg_tokens": 4}, swiglu=True,
        pooling="class_and_mean", gated=True,
    ),
    EncoderSpec(
        "midnight", "kaiko-ai/midnight", "MIT", 3072, "transformers", pooling="class_and_mean", normalisation=HALF
    ),
)
# fmt: on
REVISIONS = {
    "timm/resnet50.tv_in1k": "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
    "timm/vit_small_patch14_dinov2.lvd142m": "4610ca143709d58a633b6397a74412c2c3842454",
    "prov-gigapath/prov-gigapath": "64f9e26c15019f2d4f6d9113c6822f88bb16b01b",
    "MahmoodLab/UNI": "b55a5ec6cade1a39edfe6534189a9b8ca7a022f0",
    "MahmoodLab/UNI2-h": "d517a8dd47902dd7c308b3c36f63bce47e7b9a43",
    "MahmoodLab/CONCH": "f9ca9f877171a28ade80228fb195ac5d79003357",
    "MahmoodLab/TITAN": "dac6773d9961cfc75503440676ff157a2c6e8d2e",
    "bioptimus/H-optimus-0": "b145cc1e6c6b30d3251aa8b1f844e6974188a743",
    "owkin/phikon": "057cc0295895c2df3dd7681a89680da6015cbefe",
    "owkin/phikon-v2": "2ae989a9c40cffaa27f0a6cb29cc94d1d6f9a5fd",
    "paige-ai/Virchow": "19eebc84ae33e79f1b2d866e6ff90ae50e522f9a",
    "paige-ai/Virchow2": "3158645804b69e3f3bc4439d4116edddf0840a72",
    "kaiko-ai/midnight": "adc6b15679c981cce6f9b018bbad09d16eeeda9f",
}
"""The hub commit to download from, so that a maker's later upload cannot change an encoder."""

ENCODERS = {spec.name: spec for spec in SPECS}
ALIASES = {"titan": "conch-v1.5", "prov-gigapath": "gigapath", "midnight-12k": "midnight"}


def catalogued(name: str) -> EncoderSpec | None:
    """Find an encoder by its name, alias or hub repository, whatever the case and punctuation."""
    if name.startswith((".", "/", "~")) or name.endswith("/"):  # A path, whatever its last part is called.
        return None
    names = {**{spec.repository: spec.name for spec in reversed(SPECS)}, **{key: key for key in ENCODERS}, **ALIASES}
    return next((ENCODERS[found] for key, found in names.items() if _letters(key) == _letters(name)), None)


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
