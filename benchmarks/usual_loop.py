"""What most pipelines do: OpenSlide's `read_region`, a DataLoader, and PyTorch under autocast on a GPU.

Usage: usual_loop.py SLIDE TIMM_NAME TIMM_ARGUMENTS_AS_JSON OUT.npy
"""

import json
import os
import sys

import numpy as np
import openslide
import timm
import torch
from torchvision import transforms

TO_TENSOR = transforms.Compose(
    [transforms.Resize(224), transforms.ToTensor(), transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
)


class Tiles(torch.utils.data.Dataset):
    """256 px at 0.5 µm/px. The slide is all tissue, so the loop is spared the search for it."""

    def __init__(self, path: str) -> None:
        self.path, self.slide = path, None
        with openslide.OpenSlide(path) as slide:
            self.step = round(128 / float(slide.properties["openslide.mpp-x"]))
            self.columns = slide.dimensions[0] // self.step

    def __len__(self) -> int:
        return self.columns**2

    def __getitem__(self, index: int) -> torch.Tensor:
        self.slide = self.slide or openslide.OpenSlide(self.path)
        corner = (index % self.columns * self.step, index // self.columns * self.step)
        return TO_TENSOR(self.slide.read_region(corner, 0, (self.step, self.step)).convert("RGB"))


@torch.inference_mode()
def main(path: str, name: str, arguments: str, out: str) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = timm.create_model(name, num_classes=0, **json.loads(arguments)).eval().to(device)
    loader = torch.utils.data.DataLoader(Tiles(path), 64, num_workers=max(1, len(os.sched_getaffinity(0)) * 3 // 4))
    with torch.autocast("cuda", torch.float16, enabled=device == "cuda"):
        np.save(out, np.concatenate([model(batch.to(device)).float().cpu().numpy() for batch in loader]))


if __name__ == "__main__":
    main(*sys.argv[1:])
