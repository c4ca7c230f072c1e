# PseDet's Table A2: the labels' own AP on the validation set, before and after selection.
name: psedet-table-a2
data_root: data
data:
  train: {dataset: coco2017, split: train}
  val: {dataset: coco2017, split: val}
classes: {shuffle: 123}
images: all
recipe: paper
detector: deformable_detr
train: {augment: {scale: [0.6, 1], crop: 0.5}}
steps: 40+40
methods: [{name: psedet, selector: {queue: 100}}]
score_labels: true
