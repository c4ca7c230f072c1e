# FaCHD on PASCAL VOC 2007: every scenario, with its pseudo-label baseline and distillation alone.
name: fachd-voc
data_root: data
data:
  train: {dataset: voc2007, split: trainval}
  val: {dataset: voc2007, split: test}
detector: faster_rcnn
recipe: paper
steps: [10+10, 15+5, 19+1, 5+15, 10+5x2, 5+5x3, 10+2x5]
methods: [mixture, mixture+distillation, fachd, joint]
metric: VOC07_AP50
