channels: [conda-forge]
dependencies:
  - python=3.12
  - pytorch-cpu=2.13.0
  - torchvision=0.28.0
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
  # conda-forge's open_clip is 3.3, whose attention class differs; 4.3 needs a newer timm too.
  - pip: [open_clip_torch==4.3.0, timm==1.0.32, tiktoken==0.14.0]
