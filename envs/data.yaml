channels: [conda-forge]
dependencies:
  - python=3.12
  - numpy=2.5.4
  - openpyxl=3.1.5
  - pandas=3.0.6
  - pillow=12.3.0
  - pyarrow=25.0.0
  - requests=2.34.2
  - scikit-learn=1.9.1
  - scipy=1.18.1
  - tqdm=4.70.1
