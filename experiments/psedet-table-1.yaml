# PseDet's Table 1: one step on COCO.
name: psedet-table-1
data_root: data
data:
  train: {dataset: coco2017, split: train}
  val: {dataset: coco2017, split: val}
classes: {shuffle: 123}
images: all
recipe: paper
detector:
  - {detector: gfl, methods: [lwf, erd, {name: psedet, selector: {queue: 100}}, joint]}
  - {detector: deformable_detr, train: {augment: {scale: [0.6, 1], crop: 0.5}}}
steps: [40+40, 70+10]
methods: [{name: psedet, selector: {queue: 100}}, joint]
