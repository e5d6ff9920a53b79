"""A way round a fault in oneDNN, which runs PyTorch's convolutions on x86 (uxlfoundation/oneDNN, issue 6035).

For a strided 1×1 convolution of few channels-last channels, it crashes or gives the weights a wrong gradient.
"""

import torch.nn.functional as F
from torch import Tensor, nn

_SAFE_CHANNELS = 16  # with AVX-512; AVX2 needs 8


class SubsamplingConv2d(nn.Conv2d):
    """Drops the pixels that its stride would skip."""

    def forward(self, input: Tensor) -> Tensor:
        if not (input.is_cpu and self.training):
            return super().forward(input)
        kept = input[..., :: self.stride[0], :: self.stride[1]]
        return F.conv2d(kept, self.weight, self.bias, groups=self.groups)


def mend_narrow_convolutions(network: nn.Module) -> None:
    """Their parameters stay as they are."""
    for layer in network.modules():
        if (
            type(layer) is nn.Conv2d
            and (layer.kernel_size, layer.padding) == ((1, 1), (0, 0))
            and layer.stride != (1, 1)
            and layer.in_channels // layer.groups < _SAFE_CHANNELS
        ):
            layer.__class__ = SubsamplingConv2d
