"""A detector of Transformers, in our terms. None of a repository's own code is run."""

import json
from pathlib import Path

from iodpipe.detectors.extras import require_extra
from iodpipe.exchange.imported import Imported
from iodpipe.messages.errors import UserError, abridged

_UNNAMED = ("", "N/A")


def read(folder: Path) -> Imported:
    require_extra("transformers")
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model, loading = transformers.AutoModelForObjectDetection.from_pretrained(
            folder, output_loading_info=True, trust_remote_code=False, dtype="float32"
        )
        processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # Each kind of damage has a class of its own.
        raise UserError(
            f"Transformers can't load {folder} as a detector: {str(error).splitlines()[0]}\n"
            "Save both the model and its image processor there, with `save_pretrained`."
        ) from None
    if loading["missing_keys"]:
        raise UserError(f"{folder} lacks the weights {abridged(sorted(loading['missing_keys']), 3)}.")
    labels = [str(name).strip() for _, name in sorted(model.config.id2label.items())]
    classes = list(dict.fromkeys(name for name in labels if name not in _UNNAMED))
    config = json.loads(model.config.to_json_string(use_diff=False)) | {"_name_or_path": ""}
    size = processor.size
    sides = [side for key in ("width", "height", "longest_edge", "shortest_edge") if (side := size.get(key))]
    recipe = {
        "network": json.dumps(config),
        "processor": json.dumps(json.loads(processor.to_json_string())),
        "outputs": [classes.index(name) if name in classes else -1 for name in labels],
        "image_size": max(sides, default=1333),
        "short_side": min(sides, default=800),
    }
    return Imported("transformers", recipe, classes, model.state_dict())
