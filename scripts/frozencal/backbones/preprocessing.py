"""How a picture becomes a backbone's square input."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from PIL import Image

from frozencal.storage.files import Record


@dataclass(frozen=True)
class Preprocessing:
    size: int  # the side of the input
    scale_to: int  # the shorter side before the centre crop
    interpolation: str  # one of Pillow's filters, in lower case
    mean: Sequence[float]
    std: Sequence[float]
    resize: str = "crop"  # crop; squash: both sides go to `scale_to`; pad: nothing is cut off

    def with_options(self, options: Record) -> "Preprocessing":
        """Apply a user's choices. Another size keeps the share of the picture that is cropped."""
        size = options.get("image_size") or self.size
        chosen = {name: options[name] for name in ("resize", "mean", "std") if options.get(name)}
        return replace(self, size=size, scale_to=round(self.scale_to * size / self.size), **chosen)

    def fit(self, image: Image.Image) -> Image.Image:
        """Bring an RGB image to `size` x `size`."""
        return self._pad(image) if self.resize == "pad" else self._crop(image)

    @property
    def _filter(self) -> Image.Resampling:
        return Image.Resampling[self.interpolation.upper()]

    def _crop(self, image: Image.Image) -> Image.Image:
        def kept(side: int) -> tuple[float, float]:
            reference = side if self.resize == "squash" else min(image.size)
            scaled = max(self.scale_to * side // reference, self.size)
            start = round((scaled - self.size) / 2)
            return start * side / scaled, (start + self.size) * side / scaled

        # Resampling only what the crop keeps is quicker, and a long thin image cannot balloon.
        (left, right), (top, bottom) = kept(image.width), kept(image.height)
        return image.resize((self.size, self.size), self._filter, box=(left, top, right, bottom))

    def _pad(self, image: Image.Image) -> Image.Image:
        width, height = (max(round(side * self.size / max(image.size)), 1) for side in image.size)
        neutral = tuple(round(255 * channel) for channel in self.mean)
        canvas = Image.new("RGB", (self.size, self.size), neutral)
        corner = ((self.size - width) // 2, (self.size - height) // 2)
        canvas.paste(image.resize((width, height), self._filter), corner)
        return canvas
