# The demo: generated scenes and a tiny model, so that it downloads nothing and ends in minutes.
# For real data, see the examples in iodpipe's README, and every key in its docs/config.md.
# There, put this in place of `train`, for a detector on a pretrained DINOv2:
#   recipe: foundation
name: demo
data:
  train: {scenes: 400}
  val: {scenes: 100}
steps: 2+2+2
methods: [finetune, psedet, best, joint]
train:
  weights: null
  width: 16
  channels: 64
  stacked_convs: 1
  image_size: 128
  epochs: 10
  lr: 0.003
  backbone_lr_scale: 1
threads: 1  # A model this small gains more from running jobs side by side.
