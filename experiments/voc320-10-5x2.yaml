# The VOC yardstick in three steps.
name: voc320-10-5x2
data_root: ../shared/data
data:
  train: voc07-320/VOC2007/ImageSets/Main/train.txt
  val: voc07-320/VOC2007/ImageSets/Main/val.txt
classes: alphabetical
steps: 10+5x2
images: with_new_classes
methods: [finetune, separate, psedet, best, joint]
train: {image_size: 320, epochs: 12, drop_after: [9]}
metric: AP50
