# A YOLOv8n of the black pieces learns the white ones. It needs the extra `ultralytics`, and after chess-6-6:
#   steps=results/chess-6-6/finetune/seed0
#   python -m benchmarks.yolo $steps/step0/labels.parquet \
#       ../shared/data/chess/valid/_annotations.coco.json results/yolo --minutes 8 --size 256
#   iodpipe export $steps/step1/labels.parquet --out results/white.json
name: yolo-then-chess
start:
  ultralytics: results/yolo/weights/last.pt
  val: ../shared/data/chess/valid/_annotations.coco.json
steps:
  - train: results/white.json
    val: ../shared/data/chess/valid/_annotations.coco.json
train: {image_size: 256, epochs: 20, drop_after: [16]}
metric: AP50
