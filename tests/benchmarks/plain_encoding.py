"""A script that only encodes: python plain_encoding.py PHOTOS OUTPUT

It uses the two networks of `--config images=`, every core, and nothing of frozencal.
"""

import sys
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from torchvision import transforms
from transformers import AutoModel

BATCH = 32


@torch.inference_mode()
def encode(photos: Path, output: Path) -> None:
    prepare = transforms.Compose(
        [
            transforms.Resize(256, transforms.InterpolationMode.BICUBIC),
            transforms.CenterCrop(224),
            transforms.ToTensor(),
            transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )
    files = sorted(photos.glob("*/*"))
    pixels = torch.stack([prepare(Image.open(file).convert("RGB")) for file in files])
    device = "cuda" if torch.cuda.is_available() else "cpu"
    dinov2 = AutoModel.from_pretrained("facebook/dinov2-small").eval().to(device)
    resnet = timm.create_model("resnet50.a1_in1k", pretrained=True, num_classes=0).eval().to(device)
    networks = {"dinov2": lambda batch: dinov2(batch).pooler_output, "resnet": resnet}
    features = {
        name: torch.cat([network(batch.to(device)).cpu() for batch in pixels.split(BATCH)])
        for name, network in networks.items()
    }
    np.savez(output, **features)


if __name__ == "__main__":
    encode(*map(Path, sys.argv[1:]))
