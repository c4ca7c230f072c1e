# `best`, less one of its parts at a time.
name: best-parts-aquarium
data_root: ../shared/data
data:
  train: aquarium/train/images
  val: aquarium/valid/images
steps: 4+3
methods:
  - best
  - {name: no-blend, preset: best, blend: 0}
  - {name: no-veto, preset: best, selector: {fixed: 0.35, max_overlap: null}}
  - {name: psedet-selector, preset: best, selector: {}, calibration: {}}
  - {name: psedet-views, preset: best, views: {scales: [0.5, 1, 1.5], nms_iou: 0.4, max_boxes: null, average: false}}
train: {image_size: 384, epochs: 20, drop_after: [16]}
