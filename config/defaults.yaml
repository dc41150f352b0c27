# Recipes that every experiment starts from. This file runs nothing; README.md explains each key.
name: experiment
note: ""
paper: []
parts: {}
data_dir: data
skip: []
plugins: []
race: false
export: true
archive_logits: false
thumbnails: true
archive_thumbnails: false

device: auto
precision: float32
tf32: false
memory_mb: 2000

datasets: # and the catalogue in datasets.yaml
  digits:
    embedded: digits
    title: Handwritten digits (scikit-learn)
    template: "a photo of the digit {}."

backbones:
  resnet18: {library: timm, model: resnet18.a1_in1k, family: transfer_cnn}
  resnet50: {library: timm, model: resnet50.tv_in1k, family: transfer_cnn}
  resnet50_a1: {library: timm, model: resnet50.a1_in1k, family: transfer_cnn}
  dinov2_s14: {library: transformers, model: facebook/dinov2-small, family: dinov2}
  dinov2_b14: {library: transformers, model: facebook/dinov2-base, family: dinov2}
  clip_b16: {library: open_clip, model: ViT-B-16-quickgelu, pretrained: openai, family: clip}
  clip_rn50: {library: open_clip, model: RN50-quickgelu, pretrained: openai, family: clip}
  siglip_b16: {library: transformers, model: google/siglip-base-patch16-224, family: clip}
  # Trained on the training part of whichever dataset they are paired with.
  resnet110:
    library: cifar
    model: resnet110
    family: same_domain_cnn
    train:
      epochs: 200
      batch_size: 128
      learning_rate: 0.1
      nesterov: false
      weight_decay: 1e-4
      milestones: [80, 150]
      decay: 0.1
  wrn28_10:
    library: cifar
    model: wrn28_10
    family: same_domain_cnn
    train:
      epochs: 200
      batch_size: 128
      learning_rate: 0.1
      nesterov: true
      weight_decay: 5e-4
      milestones: [60, 120, 160]
      decay: 0.2

probing:
  settings: []
  variants: [1L, 2L]
  methods: [ce, focal, label_smoothing, mixup, bcalerr, mdfl, v1, v2, v3, v4]
  seeds: [42, 123, 456, 789, 1024]
  conditioning: raw
  learning_rates: [1e-4, 3e-4, 5e-4, 1e-3, 3e-3, 5e-3]
  grids:
    v1: {gamma: [1.5, 2, 3, 4, 5], tau: [1.5, 2, 3, 4, 5]}
    v2: {gamma: [1.5, 2, 3, 4, 5], tau: [1.5, 2, 3, 4, 5]}
    v3: {gamma: [0.5, 1, 1.5, 2, 3], tau: [1, 2, 3, 5, 10]}
    v4: {gamma: [0.5, 1, 1.5, 2, 3], tau: [1, 2, 3, 5]}
    focal: {gamma: [0.5, 1, 1.5, 2, 3, 4, 5, 7, 10]}
    label_smoothing: {epsilon: [0.01, 0.02, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2]}
    mixup: {alpha: [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1.0]}
    bcalerr: {lambda: [0.1, 0.2, 0.5, 1, 2, 3, 5, 10]}
    mdfl: {gamma: [1.5, 2, 2.5, 3, 3.5, 3.9, 4.5, 5, 6.1]}
    dual_focal: {gamma: [1.5, 2, 2.5, 3, 3.5, 3.9, 4.5, 5, 6.1]}
    cmp: {lambda2: [0.2, 0.4, 0.6, 0.8, 1]}
    fisher: {lambda1: [0.2, 0.4, 0.6, 0.8, 1]}
    calshift: {lambda1: [0.2, 0.4, 0.6, 0.8, 1], lambda2: [0.2, 0.4, 0.6, 0.8, 1]}
  epochs: 25
  batch_size: auto
  patience: 5
  weight_decay: 1e-4
  select_on: auto
  guard: balanced_accuracy
  validation: auto
  folds: 5
  detach_weights: false
  cmp_form: published
  fisher_scale: mean

prompting:
  settings: []
  protocols: [few_shot]
  methods: [zero_shot, coop, coop_fim, coop_cmp, calshift]
  shots: [16]
  seeds: [1, 2, 3]
  classes: all
  lambda1: [0.4]
  lambda2: [0.4]
  grids:
    v1: {gamma: [2], tau: [2]}
    v2: {gamma: [2], tau: [2]}
    v3: {gamma: [1], tau: [2]}
    v4: {gamma: [1], tau: [2]}
    focal: {gamma: [3]}
    label_smoothing: {epsilon: [0.05]}
    mixup: {alpha: [0.2]}
    bcalerr: {lambda: [1]}
    mdfl: {gamma: [3]}
    dual_focal: {gamma: [3]}
  context_length: 16
  context_words: null
  class_specific: false
  name_position: end
  loss: cross_entropy
  epochs: auto
  views: 10
  validation_shots: auto
  batch_size: 32
  learning_rate: 0.002
  select_on: auto
  detach_weights: false
  cmp_form: published
  fisher_scale: mean

shift:
  corruptions: []
  strengths: [1, 3, 5]
  test_on: {}

analysis:
  alpha: 0.05
  bins: 15
  resamples: 1000
  calibrators: [ts, vector, dirichlet]
  ts_on_all: true
  target_error: 0.05
  assurance: 0.9
  set_coverage: 0.9
  sets_per_class: false
  unfamiliar_rate: 0.02
  catch: {}
  answer_for: image
  rehearse: true
