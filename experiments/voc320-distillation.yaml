# The distillation baselines on the VOC yardstick, with a third of its epochs.
name: voc320-distillation
data_root: ../shared/data
data:
  train: voc07-320/VOC2007/ImageSets/Main/train.txt
  val: voc07-320/VOC2007/ImageSets/Main/val.txt
classes: alphabetical
steps: 10+10
images: with_new_classes
methods: [lwf, erd]
train: {image_size: 320, epochs: 4}
metric: AP50
