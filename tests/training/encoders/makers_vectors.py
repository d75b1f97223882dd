"""Stores what each downloadable encoder gives by its maker's own route, which shares no code or argument with ours.

Run `python -m tests.training.encoders.makers_vectors` after adding a route.
"""

from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from PIL import Image

VECTORS = Path(__file__).with_suffix(".npz")


def pictures():
    """Two pictures of 224 px, from integers alone so that they are the same on every machine."""
    y, x, channel = np.indices((224, 224, 3))
    return np.stack([(x * y // 7 + 60 * channel) % 256, (x // 9 * 41 + y // 5 * (29 + channel)) % 256]).astype(np.uint8)


def by_timm(name, **arguments):
    """The model and its normalisation both come from the hub's config. Only resizing is left out."""
    model = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0, **arguments).eval()
    config = timm.data.resolve_data_config(model.pretrained_cfg) | {"input_size": (3, 224, 224), "crop_pct": 1}
    transform = timm.data.create_transform(**config)
    return model(torch.stack([transform(Image.fromarray(picture)) for picture in pictures()]))


def by_transformers(name):
    processor, model = (
        transformers.AutoImageProcessor.from_pretrained(name),
        transformers.AutoModel.from_pretrained(name),
    )
    return model(**processor(list(pictures()), do_resize=False, return_tensors="pt")).pooler_output


ROUTES = {
    "resnet50": partial(by_timm, "timm/resnet50.tv_in1k"),
    "resnet50-clam": lambda: by_timm("timm/resnet50.tv_in1k", features_only=True, out_indices=[3])[0].mean((2, 3)),
    "dinov2-small": partial(by_timm, "timm/vit_small_patch14_dinov2.lvd142m", img_size=224),
    "resnet18.a1_in1k": partial(by_timm, "timm/resnet18.a1_in1k"),
    "facebook/dinov2-small": partial(by_transformers, "facebook/dinov2-small"),
}

if __name__ == "__main__":
    with torch.no_grad():
        np.savez(VECTORS, **{name.replace("/", "--"): route().numpy() for name, route in ROUTES.items()})
