"""A small U-Net (Ronneberger et al., MICCAI 2015). Needs the `train` extra."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

_WIDTHS = (16, 24, 48, 64)


def _layer(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs, momentum=0.02), nn.ReLU(inplace=True))


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layer = _layer(width, width)

    def forward(self, values: Tensor) -> Tensor:
        return torch.add(values, self.layer(values))


class VesselNet(nn.Module):
    """Maps (n, 3, rows, columns), both multiples of 16, to the log odds of a vessel and of its being an artery.

    It works at half size, where it gives the second. The first comes at full size, as four values for each pixel.
    """

    def __init__(self) -> None:
        super().__init__()
        half, quarter, eighth, sixteenth = _WIDTHS
        self.down = nn.ModuleList(
            [
                nn.Sequential(_layer(3, half, 4, 2), _layer(half, half)),
                nn.Sequential(_layer(half, quarter, 3, 2), _Residual(quarter)),
                nn.Sequential(_layer(quarter, eighth, 3, 2), _Residual(eighth)),
                nn.Sequential(_layer(eighth, sixteenth, 3, 2), _Residual(sixteenth), _Residual(sixteenth)),
            ]
        )
        pairs = [(sixteenth, eighth), (eighth, quarter), (quarter, half)]
        self.narrow = nn.ModuleList(nn.Conv2d(deep, shallow, 1) for deep, shallow in pairs)
        self.up = nn.ModuleList(_layer(shallow, shallow) for _, shallow in pairs)
        self.classify = nn.Conv2d(half, 5, 3, padding=1)

    def forward(self, values: Tensor) -> tuple[Tensor, Tensor]:
        skips = []
        for stage in self.down:
            values = stage(values)
            skips.append(values)
        for narrow, up, skip in zip(self.narrow, self.up, skips[-2::-1], strict=True):
            values = up(functional.interpolate(narrow(values), scale_factor=2.0) + skip)
        scores = self.classify(values)
        return functional.pixel_shuffle(scores[:, :4], 2)[:, 0] - 2, scores[:, 4]  # most pixels are no vessel

    @torch.no_grad()
    def lower_vessel_odds(self, amount: float) -> None:
        """Subtract `amount` from every pixel's log odds of being a vessel."""
        assert self.classify.bias is not None
        self.classify.bias[:4] -= amount
