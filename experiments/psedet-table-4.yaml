# PseDet's Table 4: the queue's length. `psedet` itself fits on all scores, with no queue.
name: psedet-table-4
data_root: data
data:
  train: {dataset: coco2017, split: train}
  val: {dataset: coco2017, split: val}
classes: {shuffle: 123}
images: all
recipe: paper
steps: 40+40
methods:
  - {preset: psedet, sweep: {selector.queue: [100, 150, 200]}}
  - psedet
