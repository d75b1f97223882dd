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
ENCODERS = {spec.name: spec for spec in SPECS}
ALIASES = {"titan": "conch-v1.5", "prov-gigapath": "gigapath", "midnight-12k": "midnight"}


def catalogued(name: str) -> EncoderSpec | None:
    """By name, alias or hub repository, whatever the case and punctuation."""
    names = {**{spec.repository: spec.name for spec in reversed(SPECS)}, **{key: key for key in ENCODERS}, **ALIASES}
    return next((ENCODERS[found] for key, found in names.items() if _letters(key) == _letters(name)), None)


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
