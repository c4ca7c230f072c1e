"""One module per detector, each a subclass of `Detector` that adds itself to mmdet's registry."""

from iodpipe.detectors import mmcv_ops

mmcv_ops.install()
