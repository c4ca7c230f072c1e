# The yardstick on PASCAL VOC 2007 at 320 pixels.
name: voc320-10-10
data_root: ../shared/data
data:
  train: voc07-320/VOC2007/ImageSets/Main/train.txt
  val: voc07-320/VOC2007/ImageSets/Main/val.txt
classes: alphabetical
steps: 10+10
images: with_new_classes
methods: [finetune, separate, lwf, erd, psedet, best, joint]
train: {image_size: 320, epochs: 12, drop_after: [9]}
metric: AP50
