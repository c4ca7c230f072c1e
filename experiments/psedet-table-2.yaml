# PseDet's Table 2: several steps on COCO.
name: psedet-table-2
data_root: data
data:
  train: {dataset: coco2017, split: train}
  val: {dataset: coco2017, split: val}
classes: {shuffle: 123}
images: all
recipe: paper
detector:
  - {detector: gfl, methods: [erd, {name: psedet, selector: {queue: 100}}, joint]}
  - deformable_detr
steps: [40+20x2, 40+10x4]
methods: [{name: psedet, selector: {queue: 100}}, joint]
