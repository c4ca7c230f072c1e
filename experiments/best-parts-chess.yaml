# `best`, less one of its parts at a time.
name: best-parts-chess
data_root: ../shared/data
data:
  train: chess/train/_annotations.coco.json
  val: chess/valid/_annotations.coco.json
steps:
  - [black-bishop, black-king, black-knight, black-pawn, black-queen, black-rook]
  - [white-bishop, white-king, white-knight, white-pawn, white-queen, white-rook]
images: all
methods:
  - best
  - {name: no-blend, preset: best, blend: 0}
  - {name: no-veto, preset: best, selector: {fixed: 0.35, max_overlap: null}}
  - {name: psedet-selector, preset: best, selector: {}, calibration: {}}
  - {name: psedet-views, preset: best, views: {scales: [0.5, 1, 1.5], nms_iou: 0.4, max_boxes: null, average: false}}
train: {image_size: 384, epochs: 20, drop_after: [16]}
