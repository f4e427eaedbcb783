"""A head for NanoDet-m, as an example of `head: nanodet.py:decode` in a detector's card."""

import torch
from torch import Tensor

STRIDES, BINS = (8, 16, 32), 8


def decode(outputs: list[Tensor], size: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """Three tensors of class scores, and three of each side's distance as a distribution."""
    boxes = []
    for stride, logits in zip(STRIDES, outputs[3:], strict=True):
        rows, columns = (torch.arange(side // stride, device=logits.device) for side in size)
        centres = (torch.cartesian_prod(rows, columns).flip(1) + 0.5) * stride
        shares = logits[0].view(-1, 4, BINS).softmax(2)
        reach = stride * (shares * torch.arange(BINS, device=logits.device)).sum(2)
        boxes.append(torch.cat([centres - reach[:, :2], centres + reach[:, 2:]], 1))
    return torch.cat(boxes), torch.cat([scores[0] for scores in outputs[:3]])
