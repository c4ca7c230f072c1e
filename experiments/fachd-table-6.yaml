# FaCHD's Table 6: distillation alone, with replay, and with drift compensation.
name: fachd-table-6
data_root: data
data:
  train: {dataset: voc2007, split: trainval}
  val: {dataset: voc2007, split: test}
detector: faster_rcnn
recipe: paper
steps: 10+10
methods: [mixture+distillation, mixture+distillation+replay, fachd]
metric: VOC07_AP50
