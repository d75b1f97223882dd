"""A trained model on disk: `adaptor.onnx`, `card.json` and, for a model with profiles, `prior.npz`."""

from pathlib import Path

from siteblind._util.files import file_sha256, write_files
from siteblind.errors import ModelError
from siteblind.model.card import ModelCard

ADAPTOR_FILE = "adaptor.onnx"
CARD_FILE = "card.json"
PRIOR_FILE = "prior.npz"
STARTER = Path(__file__).with_name("starter")


def write_model(folder: Path, graph: bytes, card: ModelCard, prior: bytes | None = None) -> None:
    files = {ADAPTOR_FILE: graph, **({PRIOR_FILE: prior} if prior else {}), CARD_FILE: card.to_json().encode()}
    write_files(folder, files)


def read_prior(folder: Path, card: ModelCard) -> bytes:
    if card.prior_sha256 is None:
        raise ModelError(f"Model {card.name} cannot take profiles; train it again with this release's default method.")
    if not (folder / PRIOR_FILE).is_file() or file_sha256(folder / PRIOR_FILE) != card.prior_sha256:
        raise ModelError(f"{folder} lacks the {PRIOR_FILE} that its card describes; copy the folder again.")
    return (folder / PRIOR_FILE).read_bytes()


def read_card(folder: Path) -> ModelCard:
    if not all((folder / name).is_file() for name in (ADAPTOR_FILE, CARD_FILE)):
        raise ModelError(f"{folder} is not a model folder; give the folder that `siteblind train` wrote.")
    card = ModelCard.parse((folder / CARD_FILE).read_bytes(), folder / CARD_FILE, ModelError)
    if file_sha256(folder / ADAPTOR_FILE) != card.adaptor_sha256:
        raise ModelError(f"{folder / ADAPTOR_FILE} is not the adaptor that its card describes; copy the folder again.")
    return card
