# PseDet's Figure 2: one fixed threshold for hard labels. The paper's text doesn't list the values.
name: psedet-figure-2
data_root: data
data:
  train: {dataset: coco2017, split: train}
  val: {dataset: coco2017, split: val}
classes: {shuffle: 123}
images: all
recipe: paper
steps: 40+40
methods:
  - {preset: pseudo, sweep: {selector.fixed: [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7]}}
