# PseDet's Table 3: each part added in turn.
name: psedet-table-3
data_root: data
data:
  train: {dataset: coco2017, split: train}
  val: {dataset: coco2017, split: val}
classes: {shuffle: 123}
images: all
recipe: paper
steps: 40+40
methods:
  - finetune
  - pseudo
  - pseudo+spatial
  - {name: pseudo+spatial+selector, selector: {queue: 100}}
  - {name: psedet, selector: {queue: 100}}
