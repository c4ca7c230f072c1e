# chess-then-aquarium in the other order.
name: aquarium-then-chess
data_root: ../shared/data
steps:
  - train: aquarium/train/images
    val: aquarium/valid/images
  - train: chess/train/_annotations.coco.json
    val: chess/valid/_annotations.coco.json
    classes: [black-bishop, black-king, black-knight, black-pawn, black-queen, black-rook,
              white-bishop, white-king, white-knight, white-pawn, white-queen, white-rook]
complete_val: true
methods: [finetune, separate, psedet, best]
train: {image_size: 384, epochs: 20, drop_after: [16]}
metric: AP50
