# One machine with several GPUs. Each job takes the GPU with the fewest jobs. A GPU has four
# shares: a cell takes one, and encoding or training a whole network takes all four.
__use_yte__: true
__definitions__:
  - import glob, os
  - listed = os.environ.get("CUDA_VISIBLE_DEVICES")
  - gpus = len(listed.split(",") if listed else glob.glob("/dev/nvidia[0-9]*"))
cores: all
resources:
  gpu_shares: ?4 * gpus or 1000
