"""ImageNet weights, from a file or from Hugging Face."""

from pathlib import Path

from iodpipe.messages.errors import UserError


def is_file_name(weights: str) -> bool:
    return weights.endswith(".safetensors")


def imagenet_file(weights: str) -> Path:
    if is_file_name(weights):
        return Path(weights).expanduser()
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import HTTPError

    try:
        return Path(hf_hub_download(weights, "model.safetensors"))
    except (OSError, ValueError, HTTPError) as error:
        cause = (str(error) or repr(error)).splitlines()[0]
        raise UserError(
            f"The weights '{weights}' can't be fetched from Hugging Face: {cause}\n"
            "Check the name, the network and any proxy, or set `train.weights` to a local .safetensors file."
        ) from None
