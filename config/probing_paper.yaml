# "Choosing Training-Time Calibration Objectives for Frozen Foundation-Model Features", whole:
# 15 settings, 1,500 cells, 124,200 runs. Its grids, seeds and optimiser are the defaults.
name: probing_paper
paper: [probing]
export: false

probing:
  settings:
    - cifar10/clip_b16
    - cifar100/clip_b16
    - stl10/clip_b16
    - tiny_imagenet/clip_b16
    - cifar10/dinov2_b14
    - cifar100/dinov2_b14
    - stl10/dinov2_b14
    - tiny_imagenet/dinov2_b14
    - cifar10/resnet110
    - cifar100/resnet110
    - cifar10/wrn28_10
    - cifar100/wrn28_10
    - stl10/resnet50
    - ham10000/resnet50
    - tiny_imagenet/resnet50
  batch_size: 2048
  select_on: ece
  guard: twice_chance
  validation: split

parts:
  table1: ["*/clip_b16", "*/dinov2_b14"]
  table2: ["*"]
  table3: ["*/resnet110", "*/wrn28_10"]
  figure1: ["*/clip_b16", "*/dinov2_b14", "*/resnet110", "*/wrn28_10"]

analysis:
  rehearse: false # no model is exported
