# From `psedet` to `best`, a part at a time.
name: best-parts-aquarium
data_root: ../shared/data
data:
  train: aquarium/train/images
  val: aquarium/valid/images
steps: 4+3
methods:
  - psedet
  - {name: no-veto, preset: best, selector: {max_overlap: null}, refit: false}
  - {name: labels, preset: best, blend: 0, refit: false}
  - {name: labels+blend, preset: best, refit: false}
  - best
train: {image_size: 384, epochs: 20, drop_after: [16]}
