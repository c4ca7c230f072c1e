# A YOLOv8n of the black pieces learns the white ones. It needs the extra `ultralytics`, and this first:
#   snakemake --cores all results/chess-6-6/best/seed0/step0/labels.parquet --configfile experiments/chess-6-6.yaml
#   python -m benchmarks.yolo results/chess-6-6/best/seed0/step0/labels.parquet \
#       ../shared/data/chess/valid/_annotations.coco.json results/yolo --minutes 8 --size 256
name: yolo-then-chess
data_root: ../shared/data
start:
  ultralytics: results/yolo/weights/last.pt
  val: chess/valid/_annotations.coco.json
steps:
  - train: chess/train/_annotations.coco.json
    val: chess/valid/_annotations.coco.json
    classes: [white-bishop, white-king, white-knight, white-pawn, white-queen, white-rook]
train: {image_size: 256, epochs: 6}
metric: AP50
