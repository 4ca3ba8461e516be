"""The architecture that the segmentation tasks share: EfficientNet-Lite0 down to a sixteenth, and a light decoder."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

ENCODER = "timm/efficientnet_lite0.ra_in1k"
# Channels, kernel, stride and repeats of the encoder's stages after the first (Tan and Le, ICML 2019).
_STAGES = ((24, 3, 2, 2), (40, 5, 2, 2), (80, 3, 2, 3), (112, 5, 1, 3))
_WHOLE_IMAGE_OUTPUTS = 4


def _convolution(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)


def _activate(values: Tensor) -> Tensor:
    return functional.relu6(values, inplace=True)


# Attribute names in the encoder are those of the published weights.
class _Separable(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv_dw, self.bn1 = _convolution(inputs, inputs, 3, groups=inputs), nn.BatchNorm2d(inputs)
        self.conv_pw, self.bn2 = _convolution(inputs, outputs, 1), nn.BatchNorm2d(outputs)

    def forward(self, values: Tensor) -> Tensor:
        narrowed: Tensor = self.bn2(self.conv_pw(_activate(self.bn1(self.conv_dw(values)))))
        return narrowed


class _InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int) -> None:
        super().__init__()
        wide = 6 * inputs
        self.conv_pw, self.bn1 = _convolution(inputs, wide, 1), nn.BatchNorm2d(wide)
        self.conv_dw, self.bn2 = _convolution(wide, wide, kernel, stride, wide), nn.BatchNorm2d(wide)
        self.conv_pwl, self.bn3 = _convolution(wide, outputs, 1), nn.BatchNorm2d(outputs)
        self.residual = inputs == outputs

    def forward(self, values: Tensor) -> Tensor:
        wide = _activate(self.bn2(self.conv_dw(_activate(self.bn1(self.conv_pw(values))))))
        narrowed: Tensor = self.bn3(self.conv_pwl(wide))
        return values + narrowed if self.residual else narrowed


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv_stem, self.bn1 = _convolution(3, 32, 3, 2), nn.BatchNorm2d(32)
        self.blocks = nn.ModuleList([nn.Sequential(_Separable(32, 16))])
        inputs = 16
        for outputs, kernel, stride, repeats in _STAGES:
            rest = [_InvertedResidual(outputs, outputs, kernel, 1) for _ in range(repeats - 1)]
            self.blocks.append(nn.Sequential(_InvertedResidual(inputs, outputs, kernel, stride), *rest))
            inputs = outputs

    def forward(self, image: Tensor) -> list[Tensor]:
        stages = [_activate(self.bn1(self.conv_stem(image)))]
        for block in self.blocks:
            stages.append(block(stages[-1]))
        return stages[1:]

    def freeze_early_layers(self) -> None:
        """They see only edges and colours, yet take a third of a step's time to train."""
        for layer in (self.conv_stem, self.bn1, self.blocks[0], self.blocks[1]):
            layer.requires_grad_(False).eval()

    def load_imagenet(self) -> None:
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        weights = load_file(hf_hub_download(ENCODER, "model.safetensors"))
        self.load_state_dict({name: weights[name] for name in self.state_dict()})


def _doubled(values: Tensor) -> Tensor:
    doubled: Tensor = functional.interpolate(values, scale_factor=2.0, mode="bilinear")
    return doubled


class _Up(nn.Module):
    def __init__(self, deep: int, skip: int, outputs: int) -> None:
        super().__init__()
        self.deep, self.skip = _convolution(deep, outputs, 1), _convolution(skip, outputs, 1)
        self.merged = nn.BatchNorm2d(outputs)
        self.mix, self.mixed = _convolution(outputs, outputs, 3), nn.BatchNorm2d(outputs)

    def forward(self, deep: Tensor, skip: Tensor) -> Tensor:
        merged = torch.relu_(self.merged(_doubled(self.deep(deep)) + self.skip(skip)))
        return torch.relu_(self.mixed(self.mix(merged)))


class Segmenter(nn.Module):
    """Maps (n, 3, rows, columns), both multiples of 16, to class scores per pixel, four per image, and features.

    The log odds of each of `faults` follow those four. The features are the decoder's, at a quarter of the size.
    """

    def __init__(self, classes: int, faults: int = 0) -> None:
        super().__init__()
        self.encoder = Encoder()
        self.widen = nn.Sequential(_convolution(112, 192, 1), nn.BatchNorm2d(192), nn.ReLU(inplace=True))
        self.context = nn.Linear(192, 192)
        self.whole = nn.Linear(192, _WHOLE_IMAGE_OUTPUTS)
        self.faults = nn.Linear(2 * 192, faults) if faults else None
        self.up8, self.up4, self.up2 = _Up(192, 40, 64), _Up(64, 24, 32), _Up(32, 16, 16)
        self.classify = nn.Conv2d(16, classes, 1)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        half, quarter, eighth, _, sixteenth = self.encoder(image)
        deep = self.widen(sixteenth)
        summary = deep.mean((2, 3))
        logits = self.whole(summary)
        if self.faults:  # a small fault is lost in the mean
            logits = torch.cat([logits, self.faults(torch.cat([summary, 0.25 * deep.amax((2, 3))], 1))], 1)
        features = self.up4(self.up8(deep + self.context(summary)[:, :, None, None], eighth), quarter)
        return _doubled(self.classify(self.up2(features, half))), logits, features


class ImageClassifier(nn.Module):
    """Maps (n, 3, rows, columns) to one log odds for each image."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = Encoder()
        self.widen = nn.Sequential(_convolution(112, 192, 1), nn.BatchNorm2d(192), nn.ReLU(inplace=True))
        self.dropout = nn.Dropout(0.2)
        self.score = nn.Linear(192, 1)

    def forward(self, image: Tensor) -> Tensor:
        logits: Tensor = self.score(self.dropout(self.widen(self.encoder(image)[-1]).mean((2, 3))))
        return logits[:, 0]
