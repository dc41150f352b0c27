channels: [conda-forge]
dependencies:
  - python=3.12
  - ftfy=6.3.1
  - huggingface_hub=1.32.0
  - numpy=2.5.4
  - pandas=3.0.6
  - pillow=12.3.0
  - protobuf=7.35.1
  - pyarrow=25.0.0
  - pydantic=2.14.1
  - safetensors=0.8.0
  - scipy=1.18.1
  - sentencepiece=0.2.1
  - threadpoolctl=3.7.0
  - tifffile=2026.9.20
  - tqdm=4.70.1
  - transformers=5.17.0
  - pip
  # PyTorch's own Linux wheels bring their CUDA 13 libraries, so this env can be created on a
  # login node that has no GPU.
  - pip:
      - torch==2.14.1
      - torchvision==0.29.1
      - open_clip_torch==4.3.0
      - timm==1.0.32
      - tiktoken==0.14.0
