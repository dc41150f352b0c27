"""How fast this machine multiplies matrices."""

import time

import torch

from frozencal.training.devices import pick_device
from frozencal.training.products import product


def matmul_rate(device_name: str) -> tuple[float, str]:
    """The best rate of a few products in FLOP/s, and the kind of device."""
    device = pick_device(device_name)
    size = 1536 if device.type == "cpu" else 4096
    matrix = torch.rand(size, size, device=device)
    times = []
    for _ in range(5):
        started = time.perf_counter()
        product(matrix, matrix)[0, 0].item()  # reading a value waits for the device
        times.append(time.perf_counter() - started)
    return 2 * size**3 / min(times), device.type
