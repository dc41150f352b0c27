# What `--config images=PATH` runs. `images` stands for the dataset, which is named after PATH.
probing:
  settings: [images/dinov2_s14, images/resnet50_a1]
  variants: [1L]
  # The converged heads are the contenders. Cross-entropy is the baseline that they are tested against.
  methods: [ce, logistic, lda, blend]
  conditioning: whiten
  learning_rates: [3e-4, 1e-3, 3e-3, 1e-2]
