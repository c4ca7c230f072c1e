# The VOC yardstick on Faster R-CNN.
name: voc320-faster-rcnn
data_root: ../shared/data
data:
  train: voc07-320/VOC2007/ImageSets/Main/train.txt
  val: voc07-320/VOC2007/ImageSets/Main/val.txt
classes: alphabetical
steps: 10+10
images: with_new_classes
detector: faster_rcnn
methods: [finetune, separate, psedet, fachd, best, joint]
train: {image_size: 320, epochs: 12, drop_after: [9]}
metric: AP50
