# FaCHD's Table 6 on PASCAL VOC 2007 at 320 pixels, with its baselines.
name: voc320-fachd
data_root: ../shared/data
data:
  train: voc07-320/VOC2007/ImageSets/Main/train.txt
  val: voc07-320/VOC2007/ImageSets/Main/val.txt
steps: 10+10
images: with_new_classes
detector: faster_rcnn
methods: [finetune, mixture, mixture+distillation, mixture+distillation+replay, fachd, psedet+fachd, joint]
train: {epochs: 4}
