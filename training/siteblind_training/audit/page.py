"""Writes an audit's report: one page that needs no other file, and its figures as JSON and PNG."""

import base64
import re
from pathlib import Path

import jinja2

from siteblind._util.documents import holds_report
from siteblind._util.outputs import Output
from siteblind_training.audit.compared_methods import TITLES
from siteblind_training.audit.findings import Report
from siteblind_training.audit.joining import SETTINGS

FILES = r"report\.(html|json)|(tsne|curves)(-\d+)?\.png"


def audit_output(folder: Path) -> Output:
    is_audit = holds_report(folder, Report, below_format=3)
    return Output(folder, "evaluate", recognise=lambda path: is_audit)


def report_files(folder: Path) -> list[str]:
    """List the files in the folder that have the names of a report's."""
    return [path.name for path in folder.glob("*") if re.fullmatch(FILES, path.name)]


def write_report(out: Path, report: Report, pictures: list[dict[str, bytes]]) -> None:
    """`pictures` holds each feature set's PNG files by kind."""
    template = jinja2.Template(Path(__file__).with_name("report.html").read_text("utf-8"), autoescape=True)
    inline = [{kind: base64.b64encode(png).decode() for kind, png in each.items()} for each in pictures]
    files = {
        f"{kind}{f'-{number}' if len(pictures) > 1 else ''}.png": png
        for number, each in enumerate(pictures, 1)
        for kind, png in each.items()
    }
    files["report.html"] = template.render(report=report, titles=TITLES, settings=SETTINGS, pictures=inline).encode()
    files["report.json"] = report.to_json().encode()
    audit_output(out).write(files, stale=report_files(out))
