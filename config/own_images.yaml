# What `--config images=PATH` runs. `images` stands for the dataset, which is named after PATH.
probing:
  settings: [images/dinov2_s14, images/resnet50_a1]
  variants: [1L]
  methods: [ce, focal, label_smoothing, bcalerr, v1]
  # Small datasets take few steps, so the rates reach higher than the paper's.
  learning_rates: [3e-4, 1e-3, 3e-3, 1e-2, 3e-2]
  grids:
    focal: {gamma: [1, 2, 3, 5]}
    label_smoothing: {epsilon: [0.01, 0.05, 0.1]}
    bcalerr: {lambda: [0.5, 2, 5]}
    v1: {gamma: [1.5, 3, 5], tau: [1.5, 3, 5]}
