import json
import shutil

import onnx
import pytest

from siteblind.errors import ModelError, OutputError
from siteblind.triton.repository import graph_path, read_config
from siteblind_training import export_repository
from siteblind_training.export.repository import restore_backbone
from siteblind_training.model_folder import STARTER, read_card
from tests.support.programs import ROOT, run


def small_files(repository):
    files = (
        path for path in repository.rglob("*") if path.is_file() and not path.is_relative_to(repository / "backbone/1")
    )
    return {path.relative_to(repository): path.read_bytes() for path in files if path.name != ".siteblind-export"}


def edited_starter(tmp_path, **changes):
    folder = shutil.copytree(STARTER, tmp_path / "model")
    (folder / "card.json").write_text(json.dumps({**json.loads((folder / "card.json").read_text()), **changes}))
    return folder


def test_the_committed_repository_is_what_export_writes(tmp_path):
    run("export", "--out", tmp_path)
    assert small_files(tmp_path) == small_files(ROOT / "model_repository")


def test_a_repository_kept_without_weights_gets_them_back(tmp_path, starter_repository):
    copy = shutil.copytree(ROOT / "model_repository", tmp_path / "copy")
    graph_path(copy, "backbone").unlink(missing_ok=True)
    restore_backbone(copy)
    assert graph_path(copy, "backbone").read_bytes() == graph_path(starter_repository, "backbone").read_bytes()


@pytest.mark.parametrize("model", ["backbone", "adaptor"])
def test_each_graph_matches_its_config_as_nvidias_backend_demands(starter_repository, model):
    config, path = read_config(starter_repository, model), graph_path(starter_repository, model)
    onnx.checker.check_model(path)
    graph = onnx.load(path).graph
    assert config.backend == "onnxruntime"
    assert config.HasField("dynamic_batching")
    assert config.model_warmup
    for configured, actual in zip([*config.input, *config.output], [*graph.input, *graph.output], strict=True):
        batch, *rest = actual.type.tensor_type.shape.dim
        assert (actual.name, [size.dim_value for size in rest]) == (configured.name, list(configured.dims))
        assert batch.dim_param
    assert b"site-packages" not in path.read_bytes()


def test_tiles_travel_as_uint8_and_are_cast_first(starter_repository):
    graph = onnx.load(graph_path(starter_repository, "backbone")).graph
    assert graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.UINT8
    assert {node.op_type for node in graph.node if "tiles" in node.input} <= {"Cast", "Shape"}


def test_export_replaces_its_own_files_and_no_others(tmp_path):
    export_repository(STARTER, tmp_path / "a")
    export_repository(STARTER, tmp_path / "a", engine="openvino")
    assert "openvino" in (tmp_path / "a/backbone/config.pbtxt").read_text()
    (tmp_path / "b" / "adaptor").mkdir(parents=True)
    (tmp_path / "b/adaptor/config.pbtxt").write_text("mine")
    with pytest.raises(OutputError, match="would be lost"):
        export_repository(STARTER, tmp_path / "b")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 99}, "upgrade siteblind"),
        ({"adaptor_sha256": "0"}, "not the adaptor"),
        ({"normalise": "macenko"}, "not valid"),
        ({"encoder": None}, "names no encoder"),
        ({"tiling": None}, "no scale"),
        ({"encoder": {**read_card(STARTER).encoder.model_dump(), "weights_sha256": "0"}}, "other weights"),
    ],
)
def test_a_model_that_cannot_be_served_as_trained_is_refused(tmp_path, changes, message):
    with pytest.raises(ModelError, match=message):
        export_repository(edited_starter(tmp_path, **changes), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_starter_states_its_source_and_its_limits():
    card = read_card(STARTER)
    assert card.classes == ["cancer", "non-cancer"]
    assert all(words in card.notice for words in ("OCELOT", "Non-commercial", "not for diagnosis"))
