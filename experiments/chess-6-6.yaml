# The yardstick on Roboflow's chess pieces: the black ones, then the white.
name: chess-6-6
data_root: ../shared/data
data:
  train: chess/train/_annotations.coco.json
  val: chess/valid/_annotations.coco.json
steps:
  - [black-bishop, black-king, black-knight, black-pawn, black-queen, black-rook]
  - [white-bishop, white-king, white-knight, white-pawn, white-queen, white-rook]
images: all
methods: [finetune, separate, lwf, erd, psedet, best, joint]
train: {image_size: 384, epochs: 20, drop_after: [16]}
