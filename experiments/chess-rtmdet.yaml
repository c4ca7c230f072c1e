# mmdet's RTMDet-tiny learns all of chess, from random weights.
name: chess-rtmdet
data_root: ../shared/data
data:
  train: chess/train/_annotations.coco.json
  val: chess/valid/_annotations.coco.json
steps:
  - [black-bishop, black-king, black-knight, black-pawn, black-queen, black-rook,
     white-bishop, white-king, white-knight, white-pawn, white-queen, white-rook]
detector: {config: "mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py"}
methods: [finetune]
train: {weights: null, image_size: 256, epochs: 20, drop_after: [16]}
