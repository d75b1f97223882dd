"""Writes a validation's report: one page that needs no other file, and its figures as JSON and PNG."""

import base64
from collections.abc import Iterable
from pathlib import Path

import jinja2
import numpy as np
from sklearn.metrics import roc_curve

from siteblind._util.documents import holds_report
from siteblind._util.outputs import Output
from siteblind_training.drawing import drawing
from siteblind_training.figures import calibration_bin
from siteblind_training.validation.findings import ValidationReport
from siteblind_training.validation.statistics import Cases, stated

FILES = ("slides.csv", "roc.png", "calibration.png", "report.html", "report.json")
SIZE, LIMITS = (5.2, 5), (-0.02, 1.02)


def validation_output(folder: Path, inputs: Iterable[Path | None] = ()) -> Output:
    is_validation = holds_report(folder, ValidationReport, below_format=2)
    return Output(folder, "validate", inputs, lambda path: is_validation)


def write_report(out: Path, report: ValidationReport, cases: dict[str, Cases], table: bytes) -> None:
    scored = {level: each.subset(each.is_scored) for level, each in cases.items()}
    files = {"roc.png": _roc_picture(scored), "calibration.png": _calibration_picture(scored["slides"])}
    inline = {name: base64.b64encode(png).decode() for name, png in files.items()}
    template = jinja2.Template(Path(__file__).with_name("report.html").read_text("utf-8"), autoescape=True)
    files["report.html"] = template.render(report=report, pictures=inline).encode()
    validation_output(out).write(files | {"slides.csv": table, "report.json": report.to_json().encode()})


def _roc_picture(levels: dict[str, Cases]) -> bytes:
    """With several classes, the curve is the mean of each against the rest."""
    with drawing(*SIZE) as (figure, png):
        axes, steps = figure.subplots(), np.linspace(0, 1, 501)
        axes.plot([0, 1], [0, 1], ":", color="0.6", label="Chance")
        for level, cases in levels.items():
            if columns := [each for each in range(cases.truth.shape[1]) if 0 < cases.truth[:, each].mean() < 1]:
                curves = [
                    np.interp(steps, *roc_curve(cases.truth[:, each], cases.scores[:, each])[:2]) for each in columns
                ]
                (line,) = axes.plot([0, *steps], [0, *np.mean(curves, axis=0)], label=level.capitalize())
                point = [
                    [cases.called[own[:, each], each].mean() for each in columns] for own in (~cases.truth, cases.truth)
                ]
                axes.plot(*np.mean(point, axis=1), "o", color=line.get_color())
        axes.set(title="ROC, with a dot for the calls", xlabel="1 – specificity", ylabel="Sensitivity")
        axes.set(xlim=LIMITS, ylim=LIMITS)
        axes.legend(loc="lower right", frameon=False)
    return png.getvalue()


def _calibration_picture(cases: Cases) -> bytes:
    scores, is_true = stated(cases)
    _, bins, counts = np.unique(calibration_bin(scores), return_inverse=True, return_counts=True)
    with drawing(*SIZE) as (figure, png):
        axes, points = figure.subplots(), [np.bincount(bins, each) / counts for each in (scores, is_true)]
        axes.plot([0, 1], [0, 1], ":", color="0.6")
        axes.plot(*points, "o-")
        for x, y, count in zip(*points, counts, strict=True):
            axes.annotate(
                f"{count:,}", (x, y), (0, -14 if y > 0.9 else 7), textcoords="offset points", ha="center", size=8
            )
        axes.set(
            title="Calibration, with the slides in each tenth", xlabel="Mean score", ylabel="Share that is of the class"
        )
        axes.set(xlim=LIMITS, ylim=LIMITS)
    return png.getvalue()
