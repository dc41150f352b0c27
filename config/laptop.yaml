# A part of each paper in about three hours on four cores: the STL-10 rows of the probing paper's
# Table 1, and few-shot CalShift on EuroSAT.
name: laptop
paper: [probing, calshift]
note: >-
  This is the laptop preset. The probes are the paper's, on STL-10 alone. The prompts are shrunk:
  they run on EuroSAT alone, and each training image has 10 augmented views, reused over the epochs,
  where the full preset has a new one for each of up to 200 epochs.

probing:
  settings: [stl10/clip_b16, stl10/dinov2_b14]
  batch_size: 2048
  select_on: ece
  guard: twice_chance
  validation: split

prompting:
  settings: [eurosat/clip_b16]
  views: 10
  protocols:
    few_shot: {shots: [1, 2, 4, 8, 16]} # all classes, for which CoOp has published figures
    base_to_new: {}
