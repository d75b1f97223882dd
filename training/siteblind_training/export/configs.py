"""The Triton configs: backbone and adaptor, and the ensemble that joins them."""

from tritonclient.grpc import model_config_pb2 as schema

from siteblind.model.card import EncoderCard, ModelCard
from siteblind.triton import contract


def backbone_config(encoder: EncoderCard, engine: str) -> schema.ModelConfig:
    outputs = dict.fromkeys((contract.FEATURES, contract.ADAPTOR_INPUT), encoder.width)
    config = _onnx_model(contract.BACKBONE, _tiles(encoder), outputs)
    config.parameters[contract.ENCODER_PARAMETER].string_value = encoder.model_dump_json()
    config.parameters[contract.ENGINE_CHOICE_PARAMETER].string_value = engine
    batching = config.dynamic_batching  # The queue is bounded, and a PACS's work goes first.
    batching.priority_levels = batching.default_priority_level = contract.BULK
    batching.default_queue_policy.max_queue_size = contract.QUEUED_REQUESTS
    return config


def tensorrt_config(encoder: EncoderCard) -> schema.ModelConfig:
    """Build the config for NVIDIA's TensorRT backend, which replays CUDA graphs only for the listed batch sizes."""
    config = backbone_config(encoder, "tensorrt")
    config.backend = "tensorrt"
    config.parameters[contract.ENGINE_PARAMETER].string_value = "tensorrt-fp16"
    config.instance_group.add(kind=schema.ModelInstanceGroup.KIND_GPU, count=2, profile=["0"])
    config.optimization.cuda.graphs = config.optimization.cuda.output_copy_stream = True
    for size in range(chunk := contract.gpu_chunk(encoder.input_px), contract.MAX_BATCH + 1, chunk):
        config.dynamic_batching.preferred_batch_size.append(size)
        config.optimization.cuda.graph_spec.add(batch_size=size).input[contract.TILES].dim.extend(config.input[0].dims)
    return config


def adaptor_config(card: ModelCard) -> schema.ModelConfig:
    features = schema.ModelInput(name=contract.FEATURES, data_type=schema.TYPE_FP32, dims=[card.feature_width])
    config = _onnx_model(contract.ADAPTOR, features, contract.adaptor_outputs(card))
    config.instance_group.add(kind=schema.ModelInstanceGroup.KIND_CPU)  # Too small to gain from a GPU.
    if card.profiles:
        config.input.append(_site())
        config.parameters[contract.PROFILES_PARAMETER].string_value = str(len(card.profiles))
    return config


def ensemble_config(card: ModelCard, encoder: EncoderCard) -> schema.ModelConfig:
    config = schema.ModelConfig(
        name=contract.ENSEMBLE,
        platform="ensemble",
        max_batch_size=contract.MAX_BATCH,
        input=[_tiles(encoder), *[_site()] * bool(card.profiles)],
        output=_outputs({**contract.adaptor_outputs(card), contract.FEATURES: encoder.width}),
    )
    site = {contract.SITE: contract.SITE} if card.profiles else {}
    for step, inputs in (
        (backbone_config(encoder, "auto"), {contract.TILES: contract.TILES}),
        (adaptor_config(card), {contract.FEATURES: contract.ADAPTOR_INPUT} | site),
    ):
        config.ensemble_scheduling.step.add(
            model_name=step.name,
            model_version=-1,
            input_map=inputs,
            output_map={tensor.name: tensor.name for tensor in step.output},
        )
    config.parameters[contract.CARD_PARAMETER].string_value = card.model_dump_json()
    return config


def _onnx_model(name: str, tensor: schema.ModelInput, outputs: dict[str, int]) -> schema.ModelConfig:
    # Zeros, because Triton's random data is random bytes, which as floats include NaN.
    zeros = schema.ModelWarmup.Input(data_type=tensor.data_type, dims=tensor.dims, zero_data=True)
    return schema.ModelConfig(
        name=name,
        backend="onnxruntime",
        max_batch_size=contract.MAX_BATCH,
        input=[tensor],
        output=_outputs(outputs),
        dynamic_batching=schema.ModelDynamicBatching(),
        model_warmup=[schema.ModelWarmup(name="first_batch", batch_size=2, inputs={tensor.name: zeros})],
    )


def _tiles(encoder: EncoderCard) -> schema.ModelInput:
    return schema.ModelInput(name=contract.TILES, data_type=schema.TYPE_UINT8, dims=[*[encoder.input_px] * 2, 3])


def _site() -> schema.ModelInput:
    return schema.ModelInput(name=contract.SITE, data_type=schema.TYPE_INT32, dims=[1], optional=True)


def _outputs(widths: dict[str, int]) -> list[schema.ModelOutput]:
    return [schema.ModelOutput(name=name, data_type=schema.TYPE_FP32, dims=[width]) for name, width in widths.items()]
