# PseDet's Table 5: the calibration's α and δ.
name: psedet-table-5
data_root: data
data:
  train: {dataset: coco2017, split: train}
  val: {dataset: coco2017, split: val}
classes: {shuffle: 123}
images: all
recipe: paper
steps: 40+40
methods:
  - {preset: psedet, selector: {queue: 100}, sweep: {calibration.delta: [0.6, 0.5, 0.4]}}
  - {preset: psedet, selector: {queue: 100}, sweep: {calibration.alpha: [5, 20]}}
