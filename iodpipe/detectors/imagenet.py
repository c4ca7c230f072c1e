"""A backbone's first weights, from a file or from Hugging Face."""

from pathlib import Path

from iodpipe.messages.errors import UserError


def is_file_name(weights: str) -> bool:
    return weights.endswith(".safetensors")


def is_checkpoint_name(weights: str) -> bool:
    return "://" not in weights and weights.endswith((".pth", ".pt"))


def imagenet_file(weights: str) -> Path:
    if is_file_name(weights):
        return Path(weights).expanduser()
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import HTTPError

    if weights.startswith("timm/") and "." not in weights:  # timm knows which training is a model's default.
        import timm

        weights = (
            getattr(timm.get_pretrained_cfg(weights.removeprefix("timm/")), "hf_hub_id", None) or weights
        )
    try:
        return Path(hf_hub_download(weights, "model.safetensors"))
    except (OSError, ValueError, HTTPError) as error:
        cause = (str(error) or repr(error)).splitlines()[0]
        raise UserError(
            f"The weights '{weights}' can't be fetched from Hugging Face: {cause}\n"
            f"Check the name, the network and any proxy. Or fetch https://huggingface.co/{weights}/resolve/main/"
            "model.safetensors elsewhere, and name the file in `train: {weights: model.safetensors}`."
        ) from None
