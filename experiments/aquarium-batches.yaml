# Two batches that share no image, from scripts/aquarium_batches.py, with and without old images.
name: aquarium-batches
steps:
  - {train: data/aquarium-batches/first.json, val: ../shared/data/aquarium/valid/images}
  - {train: data/aquarium-batches/second.json, val: ../shared/data/aquarium/valid/images}
methods:
  - finetune
  - psedet
  - {preset: psedet, sweep: {old_images: [10, all]}}
train: {image_size: 384}
metric: AP50
