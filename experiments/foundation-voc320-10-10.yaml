# voc320-10-10 on the recipe `foundation`, with its own image size and schedule.
name: foundation-voc320-10-10
data_root: ../shared/data
data:
  train: voc07-320/VOC2007/ImageSets/Main/train.txt
  val: voc07-320/VOC2007/ImageSets/Main/val.txt
classes: alphabetical
steps: 10+10
images: with_new_classes
methods: [separate, best, joint]
recipe: foundation
metric: AP50
