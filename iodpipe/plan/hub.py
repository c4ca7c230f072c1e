"""The folder of a model that a config names on the Hugging Face Hub."""

from pathlib import Path

from iodpipe.messages.errors import UserError


def snapshot(name: str, revision: str | None) -> Path:
    """Without the formats that Transformers wouldn't read."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import HTTPError

    try:
        folder = Path(snapshot_download(name, revision=revision, allow_patterns=["*.json", "*.safetensors"]))
        if not any(folder.glob("*.safetensors")):
            snapshot_download(name, revision=revision, allow_patterns=["pytorch_model*.bin"])
    except (OSError, ValueError, HTTPError) as error:
        raise UserError(
            f"start: '{name}' is no folder (looked from {Path.cwd()}), and can't be fetched from "
            f"Hugging Face: {(str(error) or repr(error)).splitlines()[0]}\n"
            "Check the name and the network, or give a folder that `save_pretrained` has written."
        ) from None
    return folder
