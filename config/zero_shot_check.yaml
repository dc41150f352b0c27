# Zero-shot accuracy of OpenAI's ViT-B/16, to set beside the published figures.
name: zero_shot_check
paper: [calshift]
export: false

prompting:
  settings: [eurosat/clip_b16, oxford_pets/clip_b16]
  methods: [zero_shot]

analysis:
  rehearse: false # no model is exported
