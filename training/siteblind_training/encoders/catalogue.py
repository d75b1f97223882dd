"""The encoders that can be named. Importing this loads no model library."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from siteblind.card import EncoderCard
from siteblind.errors import ModelError

IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


@dataclass(frozen=True)
class EncoderSpec:
    name: str
    repository: str
    weights_sha256: str
    licence: str
    width: int
    architecture: str
    arguments: Mapping[str, object] = field(default_factory=dict)
    input_px: int = 224
    normalisation: tuple[tuple[float, ...], tuple[float, ...]] = IMAGENET

    @property
    def card(self) -> EncoderCard:
        return EncoderCard(
            name=self.name,
            source=self.repository,
            weights_sha256=self.weights_sha256,
            licence=self.licence,
            input_px=self.input_px,
            width=self.width,
        )


ENCODERS = {
    spec.name: spec
    for spec in (
        EncoderSpec(
            name="resnet50",
            repository="timm/resnet50.tv_in1k",
            weights_sha256="5d061a3c593d795bfe682d9b152bafbcf550579873492def3515b46db1189888",
            licence="BSD-3-Clause",
            width=2048,
            architecture="resnet50",
        ),
        EncoderSpec(
            name="dinov2-small",
            repository="timm/vit_small_patch14_dinov2.lvd142m",
            weights_sha256="04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081",
            licence="Apache-2.0",
            width=384,
            architecture="vit_small_patch14_dinov2",
            arguments={"img_size": 224},
        ),
    )
}


def encoder_spec(name: str) -> EncoderSpec:
    if name.lower() not in ENCODERS:
        raise ModelError(f"There is no encoder named {name}; choose from {', '.join(ENCODERS)}.")
    return ENCODERS[name.lower()]
