"""LazySlide with its default settings, run by the Python of its own environment. Arguments as for usual_loop.py."""

import json
import sys

import lazyslide
import numpy as np
import timm
from torchvision.transforms import v2
from wsidata import open_wsi


def main(path: str, name: str, arguments: str, out: str) -> None:
    slide = open_wsi(path, store=None)
    lazyslide.pp.find_tissues(slide)
    lazyslide.pp.tile_tissues(slide, 256, mpp=0.5)
    # Given as a module, because by name it would run DINOv2 at 518 px.
    model = timm.create_model(name, num_classes=0, **json.loads(arguments)).eval()
    normalise = v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    transform = v2.Compose([v2.ToImage(), v2.Resize(224), v2.ConvertImageDtype(), normalise])
    np.save(
        out, lazyslide.tl.feature_extraction(slide, model, model_name="peer", transform=transform, return_features=True)
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
