"""The base of every JSON document that is stored or served."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError

from siteblind.errors import SiteblindError


class Document(BaseModel):
    """A document is immutable, and refuses unknown keys so that no setting is silently ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def parse(cls, text: str | bytes, origin: object, error: type[SiteblindError]) -> Self:
        try:
            return cls.model_validate_json(text)
        except ValidationError as invalid:
            problems = {".".join(map(str, problem["loc"])): problem["msg"] for problem in invalid.errors()}
            if "format_version" in problems:
                raise error(f"{origin} is in a format that this release cannot read; upgrade siteblind.") from invalid
            field, problem = next(iter(problems.items()))
            raise error(f"{origin} is not valid ({field or 'text'}: {problem}); restore or rewrite it.") from invalid

    def to_json(self) -> str:
        return self.model_dump_json(indent=2) + "\n"


def holds_report(folder: Path, kind: type[Document], below_format: int) -> bool:
    """Tell whether the folder's `report.json` is of this kind, and from a release with an earlier format."""
    try:
        return bool(
            kind.model_validate_json((folder / "report.json").read_bytes()).model_dump()["format_version"]
            < below_format
        )
    except OSError, ValidationError:
        return False
