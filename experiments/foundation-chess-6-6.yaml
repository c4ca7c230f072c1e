# chess-6-6 on the recipe `foundation`, with its own image size and schedule.
name: foundation-chess-6-6
data_root: ../shared/data
data:
  train: chess/train/_annotations.coco.json
  val: chess/valid/_annotations.coco.json
steps:
  - [black-bishop, black-king, black-knight, black-pawn, black-queen, black-rook]
  - [white-bishop, white-king, white-knight, white-pawn, white-queen, white-rook]
images: all
methods: [separate, best, joint]
recipe: foundation
