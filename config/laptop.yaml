# A part of each paper that a laptop can run, with nothing shrunk but the list of settings:
# the STL-10 rows of the probing paper's Table 1, and few-shot CalShift on EuroSAT.
name: laptop
paper: [probing, calshift]

probing:
  settings: [stl10/clip_b16, stl10/dinov2_b14]
  batch_size: 2048
  select_on: ece
  guard: twice_chance
  validation: split

prompting:
  settings: [eurosat/clip_b16]
  views: 200
  protocols:
    few_shot: {shots: [1, 2, 4, 8, 16]} # all classes, for which CoOp has published figures
    base_to_new: {}
