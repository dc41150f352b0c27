name: demo
probing:
  settings: [digits/resnet18]
  methods: [ce, v1]
  seeds: [42, 123]
  variants: [1L]
datasets:
  digits: {embedded: digits, limit: 300}
backbones:
  resnet18: {image_size: 64}
