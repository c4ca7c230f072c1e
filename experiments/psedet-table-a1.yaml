# PseDet's Table A1: two more splits, on GFL.
name: psedet-table-a1
data_root: data
data:
  train: {dataset: coco2017, split: train}
  val: {dataset: coco2017, split: val}
classes: {shuffle: 123}
images: all
recipe: paper
steps: [50+30, 60+20]
methods: [lwf, erd, {name: psedet, selector: {queue: 100}}, joint]
