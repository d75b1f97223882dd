"""A trained model, in memory and as a folder."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from siteblind._util.outputs import Output
from siteblind.errors import ModelError, OutputError
from siteblind.model.card import ModelCard
from siteblind.model.names import name_key

ADAPTOR_FILE = "adaptor.onnx"
CARD_FILE = "card.json"
PRIOR_FILE = "prior.npz"
PATIENTS_FILE = "patients.npy"
OUT_OF_FOLD_FILE, SHIFT_PICTURE = "out_of_fold.csv", "adapt.png"
FILES = (ADAPTOR_FILE, PRIOR_FILE, PATIENTS_FILE, OUT_OF_FOLD_FILE, SHIFT_PICTURE, CARD_FILE)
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
        require_profiles_kept(folder, [each.name for each in self.card.profiles], self.card.prior_sha256)
        output = model_output(folder, self.card.is_adapted)
        output.write({name: content for name, content in files.items() if content}, stale=FILES)

    def lacks(self, name: str) -> ModelError:
        return ModelError(f"Model {self.card.name} lacks the {name} that its card describes; copy its folder again.")


def model_output(folder: Path, is_adapted: bool, inputs: Iterable[Path | None] = ()) -> Output:
    """A model that `train` wrote is replaced only by `train`, and one that `adapt` wrote only by `adapt`."""
    earlier = _card_in(folder)
    is_alike = earlier is not None and earlier.format_version < 3 and earlier.is_adapted == is_adapted
    return Output(folder, "adapt" if is_adapted else "train", inputs, lambda path: is_alike)


def require_profiles_kept(folder: Path, sites: Iterable[str], prior_sha256: str | None) -> None:
    """Refuse to replace a model that a hospital has joined with one that lacks it, as its slides may be gone."""
    if (earlier := _card_in(folder)) is None:
        return
    kept = set(map(name_key, sites)) if earlier.prior_sha256 == prior_sha256 else set()
    if lost := [each.name for each in earlier.profiles if each.adapted and name_key(each.name) not in kept]:
        raise OutputError(f"{folder} has a profile of {lost[0]}, which would be lost; choose another `out=`.")


def _card_in(folder: Path) -> ModelCard | None:
    with suppress(OSError, ModelError):
        return ModelCard.parse((folder / CARD_FILE).read_bytes(), folder, ModelError)
    return None


def read_card(folder: Path) -> ModelCard:
    return Model.read(folder).card


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _checked(path: Path, digest: str | None) -> bytes | None:
    return content if digest and path.is_file() and sha256(content := path.read_bytes()) == digest else None
