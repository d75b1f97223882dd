"""Writes Triton model repositories."""

import re
import shutil
from pathlib import Path

from siteblind._util.cache import cached_folder
from siteblind._util.files import short_digest, temporary_folder
from siteblind._util.outputs import Output
from siteblind.errors import ModelError
from siteblind.model.card import EncoderCard, ModelCard
from siteblind.triton import contract
from siteblind.triton.engines import engines_named
from siteblind.triton.repository import VERSION, graph_path, parameter, read_config, read_encoder_card, write_config
from siteblind_training.export import configs
from siteblind_training.export.backbone import GRAPH_REVISION, ExportedBackbone, backbone_of
from siteblind_training.model_folder import ADAPTOR_FILE, STARTER, read_card

MODELS = (contract.BACKBONE, contract.ADAPTOR, contract.ENSEMBLE)
EXPORTED = rf"\w+/(config\.pbtxt|configs/tensorrt\.pbtxt|{VERSION}/(\.keep|model\..+|(int8|weights)/.+))"


def export_repository(
    model: Path | str | None, out: Path | str, engine: str = "auto", weights: Path | None = None
) -> None:
    """Write the repository of a model folder into `out`, replacing an earlier export there.

    `weights` is a folder with the encoder's files, for a machine that cannot get them from the hub.
    """
    model, out = Path(model or STARTER), Path(out)
    card = read_card(model)
    output = Output(out, "export", recognise=lambda path: _is_exported(out, path))
    output.require(_model_files(out))
    backbone = backbone_of(servable_encoder(card), weights)
    with output.locked(), temporary_folder(out) as staged:
        _write_ensemble(model, card, engine, staged)
        backbone.place(graph_path(staged, contract.BACKBONE))
        _add_gpu_files(backbone, engine, weights, staged)
        output.require(_model_files(out))
        output.record({name: staged / name for name in _model_files(staged)})
        # Every old model goes before a new one comes, so that a kill cannot leave a mixture that loads.
        for name in MODELS:
            if (out / name).exists():
                (out / name).rename(staged / f"old-{name}")
        for name in MODELS:
            (staged / name).rename(out / name)


def cached_repository(model: Path | str | None = None) -> Path:
    """Return the repository of a model folder, by default the starter, building it in the cache if need be."""
    folder = Path(model or STARTER)
    card = read_card(folder)
    encoder = servable_encoder(card)
    backbone = backbone_of(encoder)

    def build(staged: Path) -> None:
        _write_ensemble(folder, card, "auto", staged)
        backbone.link(graph_path(staged, contract.BACKBONE))

    layout = [configs.backbone_config(encoder, "auto"), configs.ensemble_config(card, encoder)]
    return cached_folder("repositories", short_digest(GRAPH_REVISION, *map(str, layout)), build)


def cached_backbone_repository(backbone: ExportedBackbone) -> Path:
    """Return a repository with the encoder alone, for making the features that an adaptor is trained on."""
    config = configs.backbone_config(backbone.card, "auto")

    def build(staged: Path) -> None:
        write_config(staged, config)
        (staged / contract.BACKBONE / VERSION).mkdir()
        backbone.link(graph_path(staged, contract.BACKBONE))

    return cached_folder("repositories", short_digest(GRAPH_REVISION, str(config)), build)


def restore_backbone(repository: Path) -> None:
    """Add the encoder's graph to a repository that was kept without it, as in version control."""
    target = graph_path(repository, contract.BACKBONE)
    if not target.exists():
        backbone = backbone_of(read_encoder_card(repository))
        with temporary_folder(target.parent) as folder:
            backbone.place(folder / target.name)
            (folder / target.name).rename(target)


def _write_ensemble(model: Path, card: ModelCard, engine: str, repository: Path) -> None:
    """Write the whole repository except for the backbone's graph."""
    encoder = servable_encoder(card)
    write_config(repository, configs.backbone_config(encoder, engine))
    write_config(repository, configs.adaptor_config(card))
    write_config(repository, configs.ensemble_config(card, encoder))
    for name in MODELS:
        (repository / name / VERSION).mkdir()
    (repository / contract.ENSEMBLE / VERSION / ".keep").touch()  # Triton needs the folder; git drops empty ones.
    shutil.copyfile(model / ADAPTOR_FILE, graph_path(repository, contract.ADAPTOR))


def _add_gpu_files(backbone: ExportedBackbone, engine: str, weights: Path | None, repository: Path) -> None:
    graph = graph_path(repository, contract.BACKBONE)
    wanted = {spec.exported_file for spec in engines_named(engine)}
    is_open = engine in ("auto", "gpu")  # A server makes the fp16 graph itself, but may be unable to fetch weights.
    if contract.HALF_GRAPH_FILE in wanted and not is_open:
        from siteblind_training.export.half_precision import write_half_precision

        write_half_precision(graph, graph.with_name(contract.HALF_GRAPH_FILE))
        write_config(repository, configs.tensorrt_config(backbone.card), variant="tensorrt")
    linked = backbone.graph.with_name(contract.WEIGHTS_FOLDER)
    if contract.WEIGHTS_FOLDER in wanted and (weights or linked.is_dir() or not is_open):
        from siteblind_training.encoders.lookup import find_encoder

        find_encoder(backbone.card.name, weights or (linked if linked.is_dir() else None)).copy_to(
            graph.with_name(linked.name)
        )


def servable_encoder(card: ModelCard) -> EncoderCard:
    if card.encoder is None:
        raise ModelError(
            f"Model {card.name} names no encoder; train it again with `encoder=`, `tile_px=` and `tile_mpp=`."
        )
    if card.tiling is None:
        raise ModelError(f"Model {card.name} has no scale; train it again with `tile_px=` and `tile_mpp=`.")
    return card.encoder


def _model_files(repository: Path) -> list[str]:
    paths = (path for name in MODELS for path in (repository / name, *(repository / name).rglob("*")))
    names = (str(path.relative_to(repository)) for path in paths if path.is_file())
    return [name for name in names if ".part" not in name]  # A killed `calibrate` leaves such.


def _is_exported(repository: Path, path: Path) -> bool:
    """Recognise what `calibrate`, `plan` and `serve` add to a repository, and one that has no ledger."""
    try:
        is_ours = parameter(read_config(repository, contract.BACKBONE), contract.ENCODER_PARAMETER) is not None
    except ModelError:
        return False
    return is_ours and bool(re.fullmatch(EXPORTED, str(path.relative_to(repository))))
