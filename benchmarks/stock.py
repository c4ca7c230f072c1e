"""The baseline: the installed mmdet under its own Runner, data set, losses and assigners."""

import tempfile
from pathlib import Path
from typing import Any

import mmdet
import torch
from mmengine import Config
from mmengine.runner import Runner

from iodpipe.config.views import Views
from iodpipe.detectors.detector import Detector
from iodpipe.detectors.registry import DETECTORS
from iodpipe.training.settings import Training

CONFIGS = Path(mmdet.__file__).parent / ".mim/configs"
SHIPPED = {
    "gfl": "gfl/gfl_r50_fpn_1x_coco.py",
    "faster_rcnn": "faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py",
    "deformable_detr": "deformable_detr/deformable-detr-refine-twostage_r50_16xb2-50e_coco.py",
}


def config_of(settings: Training, classes: list[str], train: Path, test: Path, work: Path) -> Config:
    """The shipped config, with our recipe's sizes and optimiser. The images lie beside their COCO files."""
    recipe, config = settings.train, Config.fromfile(CONFIGS / SHIPPED[settings.detector])
    model = Detector.build(settings.detector, recipe, len(classes), settings.assigner).mmdet_config(
        len(classes)
    )
    sizes = {key: value for key, value in model.items() if key not in ("data_preprocessor", "train_cfg")}
    config.merge_from_dict({"model": sizes, "model.backbone.init_cfg": None})
    if DETECTORS[settings.detector].two_stage:
        config.model.train_cfg.rpn_proposal.update(nms_pre=2 * recipe.proposals, max_per_img=recipe.proposals)
        config.model.train_cfg.rcnn.sampler.num = recipe.rois

    resize = {
        "type": "Resize",
        "scale": recipe.size_limits,
        "keep_ratio": True,
    }
    flip = {"type": "RandomFlip", "prob": 0.5}
    config.train_dataloader.batch_size = recipe.batch_size
    config.train_dataloader.dataset.pipeline[2:-1] = [resize, flip]
    config.test_dataloader.dataset.pipeline[1] = resize
    for loader, file in ((config.train_dataloader, train), (config.test_dataloader, test)):
        loader.dataset.update(
            data_root=None,
            ann_file=str(file),
            data_prefix={"img": str(file.parent)},
            metainfo={"classes": classes},
        )
    config.test_evaluator.ann_file = None

    optimiser = {"type": recipe.optimizer, "lr": recipe.lr, "weight_decay": recipe.weight_decay}
    config.optim_wrapper.optimizer = optimiser | ({"momentum": 0.9} if recipe.optimizer == "SGD" else {})
    config.optim_wrapper.clip_grad = recipe.max_grad_norm and {"max_norm": recipe.max_grad_norm}
    config.update(dict.fromkeys(["val_cfg", "val_dataloader", "val_evaluator"]))
    config.update(log_level="ERROR", randomness={"seed": 0}, work_dir=tempfile.mkdtemp(dir=work))
    config.default_hooks.checkpoint = None
    return config


def runner_of(config: Config) -> Any:
    _without_compiled_ops()
    runner = Runner.from_cfg(config)
    runner.model.init_weights()
    runner.model.init_weights = lambda: None  # The caller loads its own.
    return runner


def six_view_runner(config: Config) -> Any:
    """Its `test` runs `DetTTAModel` on PseDet's views, and writes found.pkl in its `work_dir`."""
    shipped, dataset = Config.fromfile(CONFIGS / "retinanet/retinanet_tta.py"), config.test_dataloader.dataset
    resize = dataset.pipeline[1]
    dataset.pipeline = shipped.tta_pipeline
    dataset.pipeline[1].transforms[0] = [
        {**resize, "scale": tuple(round(scale * side) for side in resize["scale"])}
        for scale in Views().scales
    ]
    config.model = {**shipped.tta_model, "module": config.model}
    config.test_evaluator = {"type": "DumpDetResults", "out_file_path": f"{config.work_dir}/found.pkl"}
    return runner_of(config)


def in_bf16(model: Any) -> None:
    """What mmengine's AmpOptimWrapper and `fp16` test loop do, which refuse a CPU."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model._run_forward = torch.autocast(device, torch.bfloat16)(model._run_forward)


def _without_compiled_ops() -> None:
    """mmcv's PyTorch versions then serve on a GPU too."""
    from mmcv.ops import multi_scale_deform_attn
    from mmdet.models.losses import focal_loss

    def sigmoid_focal_loss(logits: torch.Tensor, classes: torch.Tensor, *args: Any, **options: Any) -> Any:
        targets = torch.nn.functional.one_hot(classes, logits.shape[1] + 1)[:, :-1]
        return focal_loss.py_sigmoid_focal_loss(logits, targets, *args, **options)

    multi_scale_deform_attn.IS_CUDA_AVAILABLE = False
    focal_loss.sigmoid_focal_loss = sigmoid_focal_loss
