# One machine with several GPUs. It needs no settings of its own: every run gives each GPU four
# shares, of which a cell takes one and a whole network all four.
cores: all
