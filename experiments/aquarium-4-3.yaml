# Roboflow's aquarium, whose classes seldom share an image, on the chess yardstick's schedule.
name: aquarium-4-3
data_root: ../shared/data
data:
  train: aquarium/train/images
  val: aquarium/valid/images
steps: 4+3
methods: [finetune, separate, psedet, best, joint]
train: {image_size: 384, epochs: 20, drop_after: [16]}
