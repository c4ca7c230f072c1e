# FaCHD on COCO, with mmdet's 1x schedule in every step.
name: fachd-coco
data_root: data
data:
  train: {dataset: coco2017, split: train}
  val: {dataset: coco2017, split: val}
classes: dataset
detector: faster_rcnn
recipe: paper
train:
  {weights: timm/resnet50.tv_in1k, image_size: 1333, short_side: 800,
   batch_size: 16, epochs: 12, drop_after: [8, 11], backbone_lr_scale: 1}
steps: [40+40, 70+10]
methods: [fachd, joint]
