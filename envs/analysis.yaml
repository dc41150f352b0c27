channels: [conda-forge]
dependencies:
  - python=3.12
  - jinja2=3.1.6
  - matplotlib-base=3.11.2
  - numpy=2.5.4
  - pandas=3.0.6
  - pillow=12.3.0
  - pyarrow=25.0.0
  - pydantic=2.14.1
  - scikit-learn=1.9.1
  - scipy=1.18.1
  - threadpoolctl=3.7.0
