"""A trained model, in memory and as a folder."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from siteblind._util.files import write_files
from siteblind.errors import ModelError
from siteblind.model.card import ModelCard

ADAPTOR_FILE = "adaptor.onnx"
CARD_FILE = "card.json"
PRIOR_FILE = "prior.npz"
PATIENTS_FILE = "patients.npy"
STARTER = Path(__file__).with_name("starter")


@dataclass(frozen=True)
class Model:
    """Each of the byte strings is a file's content. Serving needs only the graph."""

    card: ModelCard
    graph: bytes
    prior: bytes | None = None
    patients: bytes | None = None

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not all((folder / name).is_file() for name in (ADAPTOR_FILE, CARD_FILE)):
            raise ModelError(f"{folder} is not a model folder; give the folder that `siteblind train` wrote.")
        card = ModelCard.parse((folder / CARD_FILE).read_bytes(), folder / CARD_FILE, ModelError)
        if (graph := _checked(folder / ADAPTOR_FILE, card.adaptor_sha256)) is None:
            raise ModelError(
                f"{folder / ADAPTOR_FILE} is not the adaptor that its card describes; copy the folder again."
            )
        prior, patients = (
            _checked(folder / PRIOR_FILE, card.prior_sha256),
            _checked(folder / PATIENTS_FILE, card.patients_sha256),
        )
        return cls(card, graph, prior, patients)

    def write(self, folder: Path, more: dict[str, bytes] | None = None) -> None:
        files = {ADAPTOR_FILE: self.graph, PRIOR_FILE: self.prior, PATIENTS_FILE: self.patients, **(more or {})}
        files[CARD_FILE] = self.card.to_json().encode()
        write_files(folder, {name: content for name, content in files.items() if content})

    def lacks(self, name: str) -> ModelError:
        return ModelError(f"Model {self.card.name} lacks the {name} that its card describes; copy its folder again.")


def read_card(folder: Path) -> ModelCard:
    return Model.read(folder).card


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _checked(path: Path, digest: str | None) -> bytes | None:
    return content if digest and path.is_file() and sha256(content := path.read_bytes()) == digest else None
