# Both papers on their own backbone, OpenAI's CLIP, at sizes that a CPU can finish in a day.
# Each part is a target: `frozencal controls --configfile clip`.
name: clip
paper: [probing, calshift]
export: false

datasets:
  cifar10: {limit: 5000} # about the size of STL-10

probing: # as in controls.yaml
  settings: [cifar10/clip_b16]
  methods: [ce, focal, label_smoothing, mixup, bcalerr, mdfl, v1, v2, v3, v4, logistic, lda, blend]
  conditioning: [raw, whiten]
  batch_size: 2048
  select_on: ece
  guard: twice_chance
  validation: split

prompting:
  protocols:
    few_shot: {settings: [caltech101/clip_b16], methods: [zero_shot, coop], shots: [1, 4]}
    base_to_new: {settings: [caltech101/clip_b16], methods: [zero_shot]}
    leave_one_domain_out: {settings: [pacs/clip_b16]}

analysis:
  rehearse: false # no model is exported

parts:
  controls: ["cifar10/*"]
  coop: ["caltech101/*"]
  domains: ["pacs/*"]
