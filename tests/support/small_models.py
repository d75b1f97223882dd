"""Models with random weights, small enough to export in seconds, in their makers' checkpoint layouts."""

import json

import timm
import torch
import transformers
from safetensors.torch import save_file


def randomised(model):
    """Every weight counts, where fresh models start some at zero or one."""
    torch.manual_seed(0)
    for name, weight in model.named_parameters():
        scale = weight[0].numel() ** -0.5 if weight.ndim > 1 else 0.1
        weight.data = scale * torch.randn_like(weight) + (weight.ndim == 1 and not name.endswith("bias"))
    return model.eval().requires_grad_(False)


def timm_folder(folder, embed_dim=48, img_size=64):
    arguments = {"embed_dim": embed_dim, "depth": 1, "patch_size": 8, "img_size": img_size, "global_pool": "avg"}
    pretrained = {"input_size": [3, img_size, img_size], "mean": [0.7] * 3, "std": [0.2] * 3}
    folder.mkdir(parents=True)
    config = {"architecture": "vit_tiny_patch16_224", "model_args": arguments, "pretrained_cfg": pretrained}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\n")
    save_file(
        randomised(timm.create_model("vit_tiny_patch16_224", **arguments)).state_dict(), folder / "model.safetensors"
    )
    return folder


def clip_folder(folder):
    """Returns the model and its tokenizer, which knows single letters."""
    tower = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    words = [
        *(letter + end for end in ("", "</w>") for letter in "abcdefghijklmnopqrstuvwxyz"),
        "<|startoftext|>",
        "<|endoftext|>",
    ]
    text = {**tower, "vocab_size": len(words), "bos_token_id": len(words) - 2, "eos_token_id": len(words) - 1}
    config = transformers.CLIPConfig(
        text_config=text, vision_config={**tower, "image_size": 32, "patch_size": 8}, projection_dim=16
    )
    model = randomised(transformers.CLIPModel(config))
    model.logit_scale.data.fill_(3)
    tokenizer = transformers.CLIPTokenizer(vocab={word: index for index, word in enumerate(words)}, merges=[])
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(
        json.dumps({"size": 32, "image_mean": [0.5] * 3, "image_std": [0.25] * 3})
    )
    return model, tokenizer


def tensorrt_plan(graph, folder):
    """TensorRT for RTX builds for a named GPU without one. It cannot show that the plan computes the right values."""
    import tensorrt_rtx

    from siteblind_deploy.engines.runtimes.tensorrt import build_plan
    from siteblind_training.export.half_precision import write_half_precision

    def for_ada(config):
        config.num_compute_capabilities = 1
        config.set_compute_capability(tensorrt_rtx.ComputeCapability.SM89, 0)

    write_half_precision(graph, folder / "half.onnx")
    return build_plan(tensorrt_rtx, folder / "half.onnx", for_ada)
