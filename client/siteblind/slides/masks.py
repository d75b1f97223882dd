"""Finds each slide's mask in a folder of masks."""

import os
from collections import Counter
from pathlib import Path

from siteblind._util.files import real_path
from siteblind.errors import SlideError
from siteblind.slides.discovery import slide_name

GEOJSON_SUFFIXES = (".geojson", ".json")
MASK_SUFFIXES = (*GEOJSON_SUFFIXES, ".png", ".tif", ".tiff")


class Masks:
    """`path` is one file, or a folder with a file named after each slide, in subfolders like the slides' if need be."""

    def __init__(self, path: Path, slides: list[Path]) -> None:
        self._path = path
        self._claims = Counter(name for slide in slides for name in _names(slide))

    def of(self, slide: Path, scene: int | None = None) -> Path:
        if not self._path.is_dir():
            if scene:
                raise SlideError("It holds several scans; give a folder with NAME-scene1.geojson and so on.")
            return self._path
        for name in _names(slide):
            stem = self._path / (own := f"{name}-scene{scene}" if scene else name)
            files = (Path(f"{stem}{case(suffix)}") for suffix in MASK_SUFFIXES for case in (str.lower, str.upper))
            if found := next(
                (file for file in files if os.path.isfile(file) and real_path(file) != real_path(slide)), None
            ):
                if self._claims[name] > 1 or (scene and self._claims[own]):
                    raise SlideError("Another slide has its name, so the mask may be that one's; use subfolders.")
                return found
        if scene is None:  # If the file has scenes, reading it shows that, and each is then asked for.
            return self.of(slide, 1)
        raise SlideError(
            "The folder of masks has none of its name; add NAME.geojson or NAME.png, "
            "or NAME-scene1 and so on for a file of several scans."
        )


def _names(slide: Path) -> list[str]:
    """List the slide's name under ever fewer of its folders, as in a/b/NAME, b/NAME and NAME."""
    folders = Path(os.path.abspath(slide)).parent.parts[1:]
    names = dict.fromkeys([slide.name, slide_name(slide)])
    return ["/".join([*folders[start:], name]) for start in range(len(folders) + 1) for name in names]
