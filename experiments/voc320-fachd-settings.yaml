# The settings that FaCHD's paper leaves open, each changed alone. Shares its models with voc320-fachd.yaml.
name: voc320-fachd-settings
data_root: ../shared/data
data:
  train: voc07-320/VOC2007/ImageSets/Main/train.txt
  val: voc07-320/VOC2007/ImageSets/Main/val.txt
steps: 10+10
images: with_new_classes
detector: faster_rcnn
methods:
  - mixture+distillation
  - {name: from-previous, preset: mixture+distillation, distillation: {intermediate: previous}}
  - {name: from-previous-alpha-20, preset: mixture+distillation, distillation: {intermediate: previous, alpha: 20}}
  - fachd
  - {name: layer-fc, preset: fachd, replay: {layer: fc}}
  - {name: sigma-1, preset: fachd, replay: {sigma: 1}}
  - {name: rate-0.001, preset: fachd, replay: {lr: 0.001}}
  - {name: steps-50, preset: fachd, replay: {iterations: 50}}
  - {name: no-background, preset: fachd, replay: {background_weight: 0}}
train: {epochs: 4}
