"""Downloads from the Hugging Face Hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from iodpipe.messages.errors import UserError

_LONGEST_WAIT = 24 * 60 * 60  # Seconds. Mirrors' guides set decades, which overflow in httpcore2's `select`.


def snapshot(name: str, revision: str | None) -> Path:
    """A model's folder, without the formats that Transformers wouldn't read."""
    from huggingface_hub import snapshot_download

    with _fetching(
        f"start: '{name}' is no folder (looked from {Path.cwd()}), and",
        "Check the name and the network, or give a folder that `save_pretrained` has written.",
    ):
        folder = Path(snapshot_download(name, revision=revision, allow_patterns=["*.json", "*.safetensors"]))
        if not any(folder.glob("*.safetensors")):
            snapshot_download(name, revision=revision, allow_patterns=["pytorch_model*.bin"])
    return folder


def weights_file(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    with _fetching(
        f"The weights '{name}'",
        f"Check the name, the network and any proxy. Or fetch https://huggingface.co/{name}/resolve/main/"
        "model.safetensors elsewhere, and name the file in `train: {weights: model.safetensors}`.",
    ):
        return Path(hf_hub_download(name, "model.safetensors"))


@contextmanager
def _fetching(subject: str, advice: str) -> Iterator[None]:
    from huggingface_hub import constants
    from huggingface_hub.errors import HTTPError

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT)
    try:
        yield
    except (OSError, ValueError, HTTPError) as error:
        cause = (str(error) or repr(error)).splitlines()[0]
        raise UserError(f"{subject} can't be fetched from Hugging Face: {cause}\n{advice}") from None
