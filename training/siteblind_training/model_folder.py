"""A trained model on disk: `adaptor.onnx` and `card.json`."""

from pathlib import Path

from siteblind._util.files import atomic_files, file_sha256
from siteblind.errors import ModelError
from siteblind.model.card import ModelCard

ADAPTOR_FILE = "adaptor.onnx"
CARD_FILE = "card.json"
STARTER = Path(__file__).with_name("starter")


def write_model(folder: Path, graph: bytes, card: ModelCard) -> None:
    with atomic_files(folder / ADAPTOR_FILE, folder / CARD_FILE) as (graph_file, card_file):
        graph_file.write_bytes(graph)
        card_file.write_text(card.to_json(), encoding="utf-8")


def read_card(folder: Path) -> ModelCard:
    if not all((folder / name).is_file() for name in (ADAPTOR_FILE, CARD_FILE)):
        raise ModelError(f"{folder} is not a model folder; give the folder that `siteblind train` wrote.")
    card = ModelCard.parse((folder / CARD_FILE).read_bytes(), folder / CARD_FILE, ModelError)
    if file_sha256(folder / ADAPTOR_FILE) != card.adaptor_sha256:
        raise ModelError(f"{folder / ADAPTOR_FILE} is not the adaptor that its card describes; copy the folder again.")
    return card
