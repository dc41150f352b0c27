# Prompts, few-shot heads and probes on a real vision-language model, at a size that a CPU can finish.
# It downloads SigLIP (800 MB), and for the probes DINOv2-B to set beside it. SigLIP is neither
# paper's backbone, so this reproduces neither.
name: siglip
export: false

datasets:
  cifar10:
    limit: 5000
    template: # CLIP's 18 for this dataset, with which SigLIP's published accuracy was measured
      - "a photo of a {}."
      - "a blurry photo of a {}."
      - "a black and white photo of a {}."
      - "a low contrast photo of a {}."
      - "a high contrast photo of a {}."
      - "a bad photo of a {}."
      - "a good photo of a {}."
      - "a photo of a small {}."
      - "a photo of a big {}."
      - "a photo of the {}."
      - "a blurry photo of the {}."
      - "a black and white photo of the {}."
      - "a low contrast photo of the {}."
      - "a high contrast photo of the {}."
      - "a bad photo of the {}."
      - "a good photo of the {}."
      - "a photo of the small {}."
      - "a photo of the big {}."
  pacs: {limit: 700}

prompting:
  methods: [zero_shot, gda, lp_plus_plus, clap]
  shots: [1, 4, 16]
  protocols:
    few_shot:
      settings: [cifar10/siglip_b16]
    shift:
      settings: [cifar10/siglip_b16]
      methods: [zero_shot, gda, lp_plus_plus, clap, coop, coop_fim, coop_cmp, calshift]
      shots: [4]
    leave_one_domain_out:
      settings: [pacs/siglip_b16]

probing: # as in controls.yaml
  settings: [cifar10/siglip_b16, cifar10/dinov2_b14]
  methods: [ce, focal, label_smoothing, mixup, bcalerr, mdfl, v1, v2, v3, v4, logistic, lda, blend]
  conditioning: [raw, whiten]
  batch_size: 2048
  select_on: ece
  guard: twice_chance
  validation: split

shift:
  corruptions: [noise]
  strengths: [2]

parts:
  heads: ["*/few_shot"]
  prompts: ["*/shift"]
  domains: ["*/leave_one_domain_out/*"]
  probes: ["*/raw", "*/whiten"]

analysis:
  rehearse: false # no model is exported
