# `best`, less one of its parts at a time.
name: best-parts-voc320
data_root: ../shared/data
data:
  train: voc07-320/VOC2007/ImageSets/Main/train.txt
  val: voc07-320/VOC2007/ImageSets/Main/val.txt
classes: alphabetical
steps: 10+10
images: with_new_classes
methods:
  - best
  - {name: no-blend, preset: best, blend: 0}
  - {name: no-veto, preset: best, selector: {fixed: 0.35, max_overlap: null}}
  - {name: psedet-selector, preset: best, selector: {}, calibration: {}}
  - {name: psedet-views, preset: best, views: {scales: [0.5, 1, 1.5], nms_iou: 0.4, max_boxes: null, average: false}}
train: {image_size: 320, epochs: 12, drop_after: [9]}
metric: AP50
