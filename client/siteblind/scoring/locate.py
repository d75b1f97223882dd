"""Traces results back to their slides. Results hold no paths, so only someone who has the slides can do this."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path

from siteblind.results.folder import ResultFolder, is_result_picture
from siteblind.results.matching import SlideIds
from siteblind.slides.discovery import find_slides, slide_name
from siteblind.slides.identity import slide_ids


def locate_results(results: Path, paths: list[Path]) -> Iterator[tuple[str, Path]]:
    """Yield the name of each result with the path of its slide. A slide without a result gets an empty name."""
    (folder := ResultFolder(results)).require()
    for slide in find_slides(paths, is_result_picture):
        ids, names = slide_ids(slide), list[str]()
        for scene in count():
            found = folder.results_of(SlideIds(slide_name(slide, scene), **ids))
            names += [record.name for record in found]
            if scene and not found:
                break
        yield from ((name, slide) for name in names or [""])
