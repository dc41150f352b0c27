channels: [conda-forge]
dependencies:
  - python=3.12
  - numpy=2.5.4
  - openpyxl=3.1.5
  - pandas=3.0.6
  - pillow=12.3.0
  - pyarrow=25.0.0
  - pydantic=2.14.1
  - requests=2.34.2
  - scikit-learn=1.9.1
  - scipy=1.18.1
  - threadpoolctl=3.7.0
  - tifffile=2026.9.20
  - tqdm=4.70.1
