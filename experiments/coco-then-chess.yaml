# A real COCO model learns all of chess. It needs the extra `transformers`.
name: coco-then-chess
data_root: ../shared/data
start:
  transformers: facebook/detr-resnet-50
  val: coco-50/annotations/instances_train2017.json
steps:
  - train: chess/train/_annotations.coco.json
    val: chess/valid/_annotations.coco.json
    classes: [black-bishop, black-king, black-knight, black-pawn, black-queen, black-rook,
              white-bishop, white-king, white-knight, white-pawn, white-queen, white-rook]
train: {image_size: 384, epochs: 20, drop_after: [16]}
