"""`NAME.heatmap.png`: tile scores over the slide, with a legend and a scale bar."""

import textwrap

import numpy as np
from PIL import Image, ImageDraw

from siteblind.model.card import ModelIdentity
from siteblind.results.fonts import legible
from siteblind.results.palette import class_colours
from siteblind.results.result import ScoredResult
from siteblind.tiler.job import Geometry
from siteblind.types import Floats, Pixels

HEATMAP_SUFFIX = ".heatmap.png"
PICTURE_PX, SMALLEST_PX = 1024, 256
PANEL_PX = 380
MARGIN = 20
RAMP_PX = PANEL_PX - 2 * MARGIN
CLASS_ROW_PX = 72
LINE_PX = 20
OPACITY = 0.55
INK = (30, 30, 30)


def heatmap_page(result: ScoredResult) -> Image.Image:
    geometry = result.record.geometry
    picture = slide_picture(result.pictures.overview, geometry)
    layer = score_layer(picture.size, result)
    # Grey beneath the tiles, so that the stain does not tint the scores.
    picture.paste(Image.blend(picture.convert("L").convert("RGBA"), layer, OPACITY), mask=layer)
    panel = _panel(result, _um_per_px(geometry))
    page = Image.new("RGB", (picture.width + panel.width, max(picture.height, panel.height)), "white")
    page.paste(picture)
    page.paste(panel, (picture.width, 0))
    return page


def notice_page(cause: str | None, model: ModelIdentity) -> Image.Image:
    """Draw the page that takes the heatmap's place for a slide without a score."""
    paragraphs = [f"Not scored. {cause or 'No tissue was found.'}", f"Model: {model.name}", model.notice]
    lines = [line for paragraph in paragraphs for line in (*textwrap.wrap(paragraph, 90, max_lines=12), "")]
    page = Image.new("RGB", (2 * PANEL_PX, 2 * MARGIN + LINE_PX * len(lines)), "white")
    for index, line in enumerate(lines):
        _write(page, (MARGIN, MARGIN + LINE_PX * index), line)
    return page


def slide_picture(overview: Pixels, geometry: Geometry) -> Image.Image:
    """Scale the overview so that its pixels are square, even if the scan's are not."""
    sides_um = (geometry.width * geometry.mpp_x, geometry.height * geometry.mpp_y)
    width, height = (max(1, round(side / _um_per_px(geometry))) for side in sides_um)
    return Image.fromarray(overview).resize((width, height), Image.Resampling.BILINEAR)


def _um_per_px(geometry: Geometry) -> float:
    side = min(PICTURE_PX, max(SMALLEST_PX, geometry.width, geometry.height))  # Enlarging would only cost time.
    return max(geometry.width * geometry.mpp_x, geometry.height * geometry.mpp_y) / side


def _shade(strength: Floats, colour: Floats) -> Pixels:
    """Shade from white, at a strength of 0, to the full colour."""
    return np.asarray((255 + strength.clip(0, 1)[:, None] * (colour - 255)).round(), np.uint8)


def score_layer(size: tuple[int, int], result: ScoredResult) -> Image.Image:
    record, geometry = result.record, result.record.geometry
    colours, least = np.array(class_colours(record.probabilities, record.positive), np.float32), _least_shown(result)

    def colour(values: Floats) -> Pixels:
        shades = np.full((len(values), 3), 128, np.uint8)  # A model without classes shows only where its tiles lie.
        if len(colours):
            shades = _shade((values.max(axis=1) - least) / (1 - least), colours[values.argmax(axis=1)])
        return np.pad(shades, [(0, 0), (0, 1)], constant_values=255)

    cells, side = geometry.painted(result.tiles.coords, result.shown, colour), geometry.cells_per_side
    box = (0, 0, side * geometry.width / geometry.tile_width, side * geometry.height / geometry.tile_height)
    return Image.fromarray(cells).resize(size, Image.Resampling.NEAREST, box=box)


def _least_shown(result: ScoredResult) -> float:
    """A tile is white if it has no influence, or if its top class is at chance."""
    return 1 / max(2, len(result.record.probabilities)) if result.tiles.evidence is None else 0


def _panel(result: ScoredResult, um_per_px: float) -> Image.Image:
    record, focus = result.record, result.record.largest_focus_mm
    area = (record.area_mm2 or {}).get(record.positive or "")
    caption = [
        *textwrap.wrap(f"Call: {record.call_text}" if record.call_text else "", 46),
        *([] if focus is None else [f"Area {area:.2f} mm², largest focus {focus:.1f} mm"]),
        *(
            ["This slide is unlike the model's training data.", ""]
            if record.unfamiliar and not record.call_text
            else []
        ),
        f"Tiles: {record.tiles:,}" + (f", with {record.coverage}" if record.coverage else ""),
        *textwrap.wrap(f"Model: {record.model.name}", 46),
        *textwrap.wrap(f"Profile: {record.profile_text}", 46),
        *textwrap.wrap(record.model.notice, 46, max_lines=12),
    ]
    legend_end = MARGIN + CLASS_ROW_PX * len(record.probabilities)
    panel = Image.new("RGB", (PANEL_PX, legend_end + 70 + LINE_PX * len(caption) + MARGIN), "white")
    _draw_legend(panel, result)
    _draw_scale_bar(panel, legend_end + 10, um_per_px)
    for index, line in enumerate(caption):
        _write(panel, (MARGIN, legend_end + 70 + LINE_PX * index), line)
    return panel


def _draw_legend(panel: Image.Image, result: ScoredResult) -> None:
    record, least = result.record, _least_shown(result)
    meaning = "tile probability" if result.tiles.evidence is None else "influence on the slide's score"
    colours = class_colours(record.probabilities, record.positive)
    for index, ((name, score), colour) in enumerate(zip(record.probabilities.items(), colours, strict=True)):
        top, figure = MARGIN + CLASS_ROW_PX * index, f"{record.score_kind} {score:.2f}"
        _write(panel, (MARGIN, top), name, size=18, width=RAMP_PX - 125)
        _write(panel, (MARGIN + RAMP_PX, top + 3), figure, anchor="ra")
        ramp = _shade(np.linspace(0, 1, RAMP_PX), np.array(colour, np.float32))
        panel.paste(Image.fromarray(np.tile(ramp, (16, 1, 1))), (MARGIN, top + 26))
        _write(panel, (MARGIN, top + 44), f"{least:.2f}", size=13)
        _write(panel, (MARGIN + RAMP_PX // 2, top + 44), meaning, size=13, anchor="ma")
        _write(panel, (MARGIN + RAMP_PX, top + 44), "1.00", size=13, anchor="ra")


def scale_bar_um(longest_um: float) -> float:
    """Return the longest length that fits and is 1, 2 or 5 times a power of ten."""
    power = float(10.0 ** np.floor(np.log10(longest_um)))
    return max((step * power for step in (1, 2, 5) if step * power <= longest_um), default=power / 2)


def _draw_scale_bar(panel: Image.Image, top: int, um_per_px: float) -> None:
    length_um = scale_bar_um(RAMP_PX * um_per_px)
    ImageDraw.Draw(panel).rectangle((MARGIN, top, MARGIN + round(length_um / um_per_px) - 1, top + 5), fill=INK)
    _write(panel, (MARGIN, top + 10), f"{length_um / 1000:g} mm")


def _write(
    panel: Image.Image, at: tuple[int, int], text: str, size: int = 15, anchor: str = "la", width: int | None = None
) -> None:
    """Write one line, cut short if it is wider than `width`."""
    text, font = legible(" ".join(text.split())[:200], size)
    while width and font.getlength(text) > width:
        text = text.removesuffix("...")[:-1] + "..."
    ImageDraw.Draw(panel).text(at, text, fill=INK, font=font, anchor=anchor)
