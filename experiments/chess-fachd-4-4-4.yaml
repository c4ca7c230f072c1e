# FaCHD over three steps, which carries the first classes' prototypes and compensates them twice.
name: chess-fachd-4-4-4
data_root: ../shared/data
data:
  train: chess/train/_annotations.coco.json
  val: chess/valid/_annotations.coco.json
steps:
  - [black-bishop, black-king, black-knight, black-pawn]
  - [black-queen, black-rook, white-bishop, white-king]
  - [white-knight, white-pawn, white-queen, white-rook]
detector: faster_rcnn
methods: [fachd]
train: {image_size: 384, epochs: 8}
