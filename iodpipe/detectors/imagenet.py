"""ImageNet weights, from a file or from Hugging Face."""

from pathlib import Path

from iodpipe.messages.errors import UserError


def is_file_name(weights: str) -> bool:
    return weights.endswith(".safetensors")


def imagenet_file(weights: str) -> Path:
    if is_file_name(weights):
        return Path(weights).expanduser()
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(weights, "model.safetensors"))
    except (OSError, ValueError) as error:
        raise UserError(
            f"The weights '{weights}' can't be fetched from Hugging Face: {str(error).splitlines()[0]}\n"
            "Check the name and the network, or set `train.weights` to a local .safetensors file."
        ) from None
