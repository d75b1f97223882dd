"""The files of a Triton model repository."""

from pathlib import Path

from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from siteblind.errors import ModelError
from siteblind.model.card import EncoderCard
from siteblind.triton.contract import BACKBONE, ENCODER_PARAMETER, GRAPH_FILE

CONFIG_FILE = "config.pbtxt"
VERSION = "1"


def graph_path(repository: Path, model: str) -> Path:
    return repository / model / VERSION / GRAPH_FILE


def read_config(repository: Path, model: str) -> ModelConfig:
    path = repository / model / CONFIG_FILE
    try:
        return text_format.Parse(path.read_bytes(), ModelConfig())
    except (FileNotFoundError, NotADirectoryError) as error:
        raise ModelError(f"{repository} is not a model repository; make one with `siteblind export`.") from error
    except text_format.ParseError as error:
        raise ModelError(f"{path} is not valid ({error}); export the model again.") from error


def read_encoder_card(repository: Path) -> EncoderCard:
    text = parameter(read_config(repository, BACKBONE), ENCODER_PARAMETER) or ""
    return EncoderCard.parse(text, f"The encoder card in {repository}", ModelError)


def write_config(repository: Path, config: ModelConfig, variant: str | None = None) -> None:
    """Triton takes a `variant` in place of the usual config when started with `--model-config-name`."""
    path = repository / config.name / (f"configs/{variant}.pbtxt" if variant else CONFIG_FILE)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text_format.MessageToString(config), encoding="utf-8")


def parameter(config: ModelConfig, name: str) -> str | None:
    return str(config.parameters[name].string_value) if name in config.parameters else None
