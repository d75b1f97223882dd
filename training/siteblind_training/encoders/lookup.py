"""From what a user types to an encoder: a catalogued name, a hub repository, a timm name, or a folder."""

import json
import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from siteblind._util.files import file_sha256, short_digest
from siteblind.errors import ModelError
from siteblind.model.card import EncoderCard
from siteblind_training.encoders.catalogue import REVISIONS, catalogued
from siteblind_training.encoders.spec import GENERIC, IMAGENET, EncoderSpec
from siteblind_training.encoders.store import Store

LOCAL = "local:"
"""The name of a model that came as a folder starts with this. Its path stays out of the card."""


@dataclass(frozen=True)
class Encoder:
    spec: EncoderSpec
    store: Store
    weights: Path
    weights_sha256: str

    @property
    def config_id(self) -> str | None:
        """A catalogued encoder has none, because its name says everything."""
        if catalogued(self.spec.name):
            return None
        spec = self.spec
        layers = read_json(self.store.require("config.json")) if spec.layout == "transformers" else spec.arguments
        return short_digest(spec.architecture, json.dumps(layers, sort_keys=True), spec.input_px, spec.normalisation)

    def copy_to(self, folder: Path) -> None:
        """Copy the weights, and whatever else it takes to load the encoder, into a new folder."""
        folder.mkdir()
        for file in (self.weights, *map(self.weights.with_name, ("config.json", "preprocessor_config.json"))):
            if file.exists():
                shutil.copyfile(file, folder / file.name)


def find_encoder(name: str, folder: Path | None = None) -> Encoder:
    """Find an encoder's files and hash its weights. If `folder` is given, it takes the place of the hub."""
    spec = catalogued(name)
    if spec is None and (path := Path(name).expanduser()).is_dir():
        name, folder = LOCAL + path.resolve().name, path
    elif spec is None and name.startswith((".", "/", "~")):
        raise ModelError(f"There is no folder {name}; check the path, or see `siteblind encoders` for names.")
    if (folder and not folder.is_dir()) or (name.startswith(LOCAL) and not folder):
        raise ModelError(f"The files of {name} are not at hand; give the folder that holds them as `weights=`.")
    store = Store(
        repository := spec.repository if spec else _repository(name, folder), folder, REVISIONS.get(repository)
    )
    spec = spec or _described_by_its_config(name, store)
    weights = store.weights(spec.weights_file, spec.gated)
    digest = file_sha256(weights)
    if not folder and spec.weights_sha256 not in (None, digest):
        raise ModelError(f"{weights} does not hold the expected weights of {spec.name}; delete it and try again.")
    return Encoder(spec, store, weights, digest)


def encoder_of(card: EncoderCard, folder: Path | None = None) -> Encoder:
    """Find the encoder that a card describes, and check that it has the same weights."""
    encoder = find_encoder(card.name, folder)
    if encoder.weights_sha256 != card.weights_sha256:
        raise ModelError(f"The model was trained on other weights of {card.name}; give them to `export` as `weights=`.")
    if card.input_px != encoder.spec.input_px or card.config_id not in (None, encoder.config_id):
        raise ModelError(f"The model was trained on another configuration of {card.name}; give that as `weights=`.")
    return encoder


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ModelError(f"{path} is not valid JSON; download it again.") from error


def _repository(name: str, folder: Path | None) -> str:
    if "/" in name or folder:
        return name
    import timm

    if not timm.is_model(name) or (config := timm.get_pretrained_cfg(name)) is None or not config.hf_hub_id:
        raise ModelError(f"There is no encoder named {name}; see `siteblind encoders`, or give OWNER/NAME or a folder.")
    return str(config.hf_hub_id)


def _described_by_its_config(name: str, store: Store) -> EncoderSpec:
    config = read_json(store.require("config.json"))
    readme = store.find("README.md")
    licence = re.search(r"^license: *(\S+)", readme.read_text(errors="replace"), re.MULTILINE) if readme else None
    spec = replace(GENERIC, name=name, repository=store.repository, licence=licence[1] if licence else GENERIC.licence)
    try:
        if "architecture" in config:
            return _timm_spec(spec, config)
        return _transformers_spec(spec, read_json(store.require("preprocessor_config.json")))
    except (KeyError, TypeError, IndexError) as error:
        raise ModelError(
            f"The configuration of {name} does not describe a timm or transformers image model."
        ) from error


def _timm_spec(spec: EncoderSpec, config: dict[str, Any]) -> EncoderSpec:
    pretrained, arguments = config["pretrained_cfg"], dict(config.get("model_args", {}))
    if "global_pool" in config:
        arguments.setdefault("global_pool", config["global_pool"])
    return replace(
        spec,
        architecture=config["architecture"],
        arguments=arguments,
        input_px=pretrained["input_size"][-1],
        normalisation=(tuple(pretrained["mean"]), tuple(pretrained["std"])),
    )


def _transformers_spec(spec: EncoderSpec, processor: dict[str, Any]) -> EncoderSpec:
    size = processor["crop_size"] if processor.get("do_center_crop") else processor["size"]
    mean, spread = processor.get("image_mean", IMAGENET[0]), processor.get("image_std", IMAGENET[1])
    return replace(
        spec,
        layout="transformers",
        input_px=size if isinstance(size, int) else size.get("height") or size["shortest_edge"],
        normalisation=(tuple(mean), tuple(spread)) if processor.get("do_normalize", True) else ((0,) * 3, (1,) * 3),
    )
