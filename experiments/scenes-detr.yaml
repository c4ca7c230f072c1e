# Deformable DETR on the demo's scenes, from random weights.
name: scenes-detr
data:
  train: {scenes: 400}
  val: {scenes: 100}
steps: 2+2+2
detector: deformable_detr
methods: [finetune, psedet, best, joint]
train: {weights: null, width: 16, image_size: 128, epochs: 12, batch_size: 8, backbone_lr_scale: 1}
