"""The repository as Triton sees it: links to the user's files, with this machine's engine in the configs."""

from pathlib import Path
from uuid import uuid4

from tritonclient.grpc.model_config_pb2 import ModelInstanceGroup

from siteblind.triton import contract
from siteblind.triton.engines import GPU_ENGINES
from siteblind.triton.repository import VERSION, read_config, write_config
from siteblind_deploy.engines.selection import Selection


def stage_repository(repository: Path, selection: Selection, staged: Path) -> None:
    backbone = read_config(repository, contract.BACKBONE)
    backbone.parameters[contract.ENGINE_PARAMETER].string_value = selection.engine
    backbone.parameters[contract.REJECTED_PARAMETER].string_value = " ".join(selection.rejected)
    backbone.parameters[contract.INSTANCE_PARAMETER].string_value = uuid4().hex
    if not backbone.instance_group:
        kind = ModelInstanceGroup.KIND_GPU if selection.engine in GPU_ENGINES else ModelInstanceGroup.KIND_CPU
        backbone.instance_group.add(kind=kind, count=2)  # One computes while the other is fed.
    write_config(staged, backbone)
    (staged / contract.BACKBONE / VERSION).symlink_to((repository / contract.BACKBONE / VERSION).absolute())
    for model in (contract.ADAPTOR, contract.ENSEMBLE):
        if (repository / model).exists():
            (staged / model).symlink_to((repository / model).absolute())
