# The demo, which runs when no experiment is given.
name: demo
note: >-
  This is the demo. Probes see scikit-learn's 8 x 8 digits at 112 px, through two layers, whitened
  features, three seeds and smaller grids than the paper's. Prompts adapt a miniature CLIP, trained
  here on other digits, to the digits 0 to 4 turned sideways, and are tested on 5 to 9 too. None of it
  reproduces either paper.

race: true # both are close enough to be trained, and only the better one rehearses

datasets:
  digits: {val_fraction: 0.2, test_fraction: 0.3}
  # Two halves of the digits that share no image.
  captioned_digits: {embedded: digits, part: captions, template: "a photo of the digit {}."}
  sideways_digits:
    {embedded: digits, part: adaptation, style: sideways, template: "a photo of the digit {}."}

backbones:
  resnet18: {image_size: 112}
  dinov2_s14: {image_size: 112}
  miniature_clip:
    library: open_clip
    model: miniature
    miniature: {captions: captioned_digits, image_tower: resnet18, recipe: {}}

probing:
  settings: [digits/resnet18, digits/dinov2_s14]
  variants: [2L]
  methods: [ce, focal, label_smoothing, mixup, bcalerr, mdfl, v1, v2, v3, v4, logistic, lda, blend]
  conditioning: whiten
  seeds: [42, 123, 456]
  # The highest lies beyond what any objective needs, so that none is held back by its rate.
  learning_rates: [1e-3, 5e-3, 2e-2]
  grids:
    v1: {gamma: [1.5, 3], tau: [1.5, 3]}
    v2: {gamma: [1.5, 3], tau: [1.5, 3]}
    v3: {gamma: [0.5, 2], tau: [1, 3]}
    v4: {gamma: [0.5, 2], tau: [1, 3]}
    focal: {gamma: [0.5, 2, 5]}
    label_smoothing: {epsilon: [0.01, 0.05, 0.1]}
    mixup: {alpha: [0.1, 0.4, 1]}
    bcalerr: {lambda: [0.5, 2, 5]}
    mdfl: {gamma: [1.5, 3, 5]}

prompting:
  settings: [sideways_digits/miniature_clip]
  # CalShift's main protocol, which compares prompts and exports none: a miniature is no use as a model.
  protocols: [base_to_new]
  methods: [zero_shot, coop, coop_fim, coop_cmp, calshift, focal]
  views: 4
  epochs: 40
  validation_shots: all
