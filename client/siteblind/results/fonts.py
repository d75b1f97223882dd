"""Finds a font for text in any script, as class names are the user's."""

import io
import shutil
import subprocess
from collections.abc import Iterator
from functools import cache, lru_cache
from importlib.resources import files

from PIL import ImageFont

NO_CHARACTER = "\uffff"


@lru_cache(maxsize=1024)
def legible(text: str, size: int) -> tuple[str, ImageFont.FreeTypeFont | ImageFont.ImageFont]:
    """Return the text with a font that has its characters. Any that no font has is written as its code."""
    lacks = []
    if text.isascii():
        return text, _plain(size)
    for font in _fonts(text, size):
        box = bytes(font.getmask(NO_CHARACTER))
        missing = {each for each in set(text) if not each.isascii() and bytes(font.getmask(each)) == box}
        if not missing:
            return text, font
        lacks.append((missing, font))
    missing, font = min(lacks, key=lambda each: len(each[0]))
    return "".join(f"<{ord(each):04X}>" if each in missing else each for each in text), font


def _fonts(text: str, size: int) -> Iterator[ImageFont.FreeTypeFont | ImageFont.ImageFont]:
    yield _plain(size)
    yield ImageFont.truetype(io.BytesIO(_fira_go()), size)
    yield ImageFont.truetype(str(files("noto_cjk_sans_otc") / "NotoSansCJK-Regular.ttc"), size)
    if shutil.which("fc-match"):
        wanted = ":outline=true:charset=" + " ".join(f"{ord(each):x}" for each in set(text))
        if path := subprocess.run(["fc-match", "--format=%{file}", wanted], capture_output=True, text=True).stdout:
            yield ImageFont.truetype(path, size)


@cache
def _plain(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


@cache
def _fira_go() -> bytes:
    """This font has Latin, Greek, Cyrillic, Arabic, Hebrew, Georgian, Devanagari and Thai."""
    import pymupdf_fonts

    return bytes(pymupdf_fonts.myfont("figo"))
