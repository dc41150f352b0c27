# What the probing paper leaves open: how much of each objective's gain over CE and temperature
# scaling is left once the features are conditioned and CE has converged? Each setting is run raw,
# as in the paper, and whitened. The raw cells are those of probing_paper.yaml, and share its cache.
name: controls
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
  methods: [ce, focal, label_smoothing, mixup, bcalerr, mdfl, v1, v2, v3, v4, logistic, lda, blend]
  conditioning: [raw, whiten]
  batch_size: 2048
  select_on: ece
  guard: twice_chance
  validation: split

parts:
  foundation_models: ["*/clip_b16/*", "*/dinov2_b14/*"]
  same_domain: ["*/resnet110/*"]

analysis:
  rehearse: false # no model is exported
