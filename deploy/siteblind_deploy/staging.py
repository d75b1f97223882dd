"""The repository as Triton sees it: links to the user's files, with this machine's engine in the configs."""

from pathlib import Path

from tritonclient.grpc.model_config_pb2 import ModelInstanceGroup

from siteblind.triton import contract
from siteblind.triton.repository import VERSION, read_config, write_config
from siteblind_deploy.engines.catalogue import GPU_ENGINES


def stage_repository(repository: Path, engine: str, staged: Path) -> None:
    backbone = read_config(repository, contract.BACKBONE)
    backbone.parameters[contract.ENGINE_PARAMETER].string_value = engine
    if engine not in GPU_ENGINES and not backbone.instance_group:
        backbone.instance_group.add(kind=ModelInstanceGroup.KIND_CPU)  # Triton's default is a copy for each GPU.
    write_config(staged, backbone)
    (staged / contract.BACKBONE / VERSION).symlink_to((repository / contract.BACKBONE / VERSION).absolute())
    for model in (contract.ADAPTOR, contract.ENSEMBLE):
        if (repository / model).exists():
            (staged / model).symlink_to((repository / model).absolute())
