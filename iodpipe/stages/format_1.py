"""What the stages of format 1 keep, so that users' stored results keep their digests."""

from iodpipe.stages.record import STAGES, Stage

STAGES.update({name: Stage(name, None, "model") for name in ("blend", "refit")})
STAGES["agree"] = Stage("agree", None, "scores.parquet")  # For `clean`.

DEFAULTS = {("hold-out", "grouping"): "none"}
"""What format 1 did, where a newer parameter's own default does something else. No digest holds these."""

_START = "labels --previous:previous --imagenet:imagenet"
_MODEL = "--detector=detector --assigner=assigner --seed=seed --set:overrides"

ENCODINGS = {
    "scenes": "--count=count --size=size --seed=seed",
    "download": "dataset split",
    "fetch-weights": "name",
    "adopt": "model config",
    "ingest": "fingerprint source",
    "hold-out": "data --fraction=fraction --class=classes"
    " --unscored=unscored --partial=partial --earlier:earlier",
    "split": "data --step=step --images=images --share:share"
    " --class=classes --partial=partial --absent=absent",
    "sample": "step --per-class=per_class",
    "merge": "folders",
    "train": f"{_START} --intermediate:intermediate teacher_targets --alpha=alpha {_MODEL}",
    "train-intermediate": f"{_START} {_MODEL}",
    "label": "model images --skip:skip --views:views --step=step --shard:shard",
    "pool": "dumps --images:images",
    "fit-thresholds": "candidates --file:file --mixture:mixture --queue=queue"
    " --seed=seed --noise=noise --fixed=fixed",
    "union": "annotations candidates thresholds --alpha=alpha --delta=delta --soft:soft --hard:hard"
    " --max-overlap=max_overlap --labelled:labelled",
    "teacher-targets": "previous intermediate images --shard:shard",
    "prototypes": "model labels --set:overrides",
    "drift": "previous model labels --set:overrides",
    "replay": "model --new:new --old:old --set:overrides",
    "predict": "model images --shard:shard",
    "gather": "parts",
    "evaluate": "--truth:truth --detections:detections",
    "score-labels": "candidates --truth:truth",
    "blend": "previous student labels --share=share",
    "refit": "model labels --previous:previous",
}
"""How these parameters enter a digest: in this order, each after its tag, or joined to it with `=`.

The tags were flags once. They are frozen here, and have nothing to do with how a command is spelled now.
A new stage or parameter needs no entry.
"""
