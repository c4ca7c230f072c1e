# chess-then-aquarium on the recipe `foundation`, with its own image size and schedule.
name: foundation-chess-then-aquarium
data_root: ../shared/data
steps:
  - train: chess/train/_annotations.coco.json
    val: chess/valid/_annotations.coco.json
    classes: [black-bishop, black-king, black-knight, black-pawn, black-queen, black-rook,
              white-bishop, white-king, white-knight, white-pawn, white-queen, white-rook]
  - train: aquarium/train/images
    val: aquarium/valid/images
complete_val: true
methods: [finetune, best]
recipe: foundation
metric: AP50
