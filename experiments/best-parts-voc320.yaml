# From `psedet` to `best`, a part at a time.
name: best-parts-voc320
data_root: ../shared/data
data:
  train: voc07-320/VOC2007/ImageSets/Main/train.txt
  val: voc07-320/VOC2007/ImageSets/Main/val.txt
classes: alphabetical
steps: 10+10
images: with_new_classes
methods:
  - psedet
  - {name: labels, preset: best, blend: 0, refit: false}
  - {name: labels+blend, preset: best, refit: false}
  - best
train: {image_size: 320, epochs: 12, drop_after: [9]}
metric: AP50
