"""A backbone's first weights, from a file or from Hugging Face."""

from pathlib import Path

from iodpipe.runtime import hub


def is_file_name(weights: str) -> bool:
    return weights.endswith(".safetensors")


def is_checkpoint_name(weights: str) -> bool:
    return "://" not in weights and weights.endswith((".pth", ".pt"))


def imagenet_file(weights: str) -> Path:
    if is_file_name(weights):
        return Path(weights).expanduser()
    if weights.startswith("timm/") and "." not in weights:  # timm knows which training is a model's default.
        import timm

        weights = (
            getattr(timm.get_pretrained_cfg(weights.removeprefix("timm/")), "hf_hub_id", None) or weights
        )
    return hub.weights_file(weights)
