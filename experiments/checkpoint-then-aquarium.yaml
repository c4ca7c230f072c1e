# chess-then-aquarium from nothing but weights. Run that first, and export its step 0:
#   iodpipe export results/chess-then-aquarium/best/seed0/step0/model --out results/chess-export
name: checkpoint-then-aquarium
data_root: ../shared/data
start:
  config: results/chess-export/config.py
  checkpoint: results/chess-export/checkpoint.pth
  val: chess/valid/_annotations.coco.json
steps:
  - train: aquarium/train/images
    val: aquarium/valid/images
complete_val: true
methods: [separate, best]
train: {epochs: 20, drop_after: [16]}
metric: AP50
