# aquarium-4-3 on the recipe `foundation`, with its own image size and schedule.
name: foundation-aquarium-4-3
data_root: ../shared/data
data:
  train: aquarium/train/images
  val: aquarium/valid/images
steps: 4+3
methods: [separate, best, joint]
recipe: foundation
