"""Training's 3 × 3 convolutions by Winograd's F(4 × 4, 3 × 3), for a CPU without bf16.

The output is cut into tiles of 4 × 4 cells. In a basis of 36 points, a tile's convolution is one product for
each point, a quarter of the usual number (Lavin and Gray, 2016). oneDNN has no such kernel.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_TILE, _WINDOW = 4, 6
_FEWEST_CHANNELS, _FEWEST_CELLS = 64, 400  # With fewer, changing the basis costs more than it saves.


def _bases() -> tuple[Tensor, Tensor, Tensor]:
    """From a window, a kernel and a tile to the points: polynomials' values at five places and infinity."""
    places = torch.tensor([0, 1, -1, 2, -0.5], dtype=torch.float64)

    def values(terms: int) -> Tensor:
        return torch.cat([torch.vander(places, terms, increasing=True), torch.eye(terms)[-1:]])

    window, kernel, tile = (
        torch.kron(one, one).float()
        for one in (values(_WINDOW).inverse().T.contiguous(), values(3), values(_TILE))
    )
    return window, kernel, tile


_FROM_WINDOW, _FROM_KERNEL, _FROM_TILE = _bases()


def speed_up(model: nn.Module) -> None:
    for layer in model.modules():
        if type(layer) is nn.Conv2d and min(layer.weight.shape[:2]) >= _FEWEST_CHANNELS:
            shape = layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.groups
            if shape == ((3, 3), (1, 1), (1, 1), (1, 1), 1) and layer.padding_mode == "zeros":
                _replace_forward(layer)


def _replace_forward(conv: nn.Conv2d) -> None:
    plain = conv.forward

    def forward(features: Tensor) -> Tensor:
        usual = features.is_cpu and features.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if not (usual and conv.training and features[:, 0].numel() >= _FEWEST_CELLS):
            return plain(features)
        found = _Convolution.apply(features.permute(0, 2, 3, 1), conv.weight.permute(0, 2, 3, 1))
        # Always a new tensor, since autograd forbids a ReLU to change the function's view in place.
        found = (found + (0 if conv.bias is None else conv.bias)).permute(0, 3, 1, 2)
        # In torch's layout, since a model with channels first may take any `view` of it.
        return found.contiguous() if features.is_contiguous() and conv.weight.is_contiguous() else found

    conv.forward = forward  # type: ignore[assignment]


class _Convolution(torch.autograd.Function):
    """Channels come last. The gradients take the same steps backwards, and reuse the points."""

    @staticmethod
    def forward(context: Any, cells: Tensor, weight: Tensor) -> Tensor:
        batch, height, width, _ = cells.shape
        points = _changed(_FROM_WINDOW, _windows(cells, _WINDOW))
        kernels = _changed(_FROM_KERNEL, weight.flatten(1, 2))
        context.save_for_backward(points, kernels)
        tiles = _changed(_FROM_TILE.T, _at_each_point(points, kernels.permute(1, 2, 0)))
        return _added_up(tiles, _TILE, batch, height, width)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor]:
        (points, kernels), (gradient,) = context.saved_tensors, gradients
        products = _changed(_FROM_TILE, _windows(gradient, _TILE))
        of_kernels = (products.permute(1, 2, 0) @ points.transpose(0, 1)).transpose(0, 1)
        of_weight = _changed(_FROM_KERNEL.T, of_kernels).unflatten(1, (3, 3))
        if not context.needs_input_grad[0]:
            return None, of_weight
        windows = _changed(_FROM_WINDOW.T, _at_each_point(products, kernels.transpose(0, 1)))
        return _added_up(windows, _WINDOW, *gradient.shape[:3]), of_weight


def _changed(basis: Tensor, values: Tensor) -> Tensor:
    """[Q, P] and [N, P, C] → [N, Q, C]."""
    return basis.expand(len(values), -1, -1).bmm(values)


def _at_each_point(values: Tensor, matrices: Tensor) -> Tensor:
    """[N, P, C] and [P, C, K] → [N, P, K]."""
    found = values.new_empty(*values.shape[:2], matrices.shape[2])
    torch.bmm(values.transpose(0, 1), matrices, out=found.transpose(0, 1))
    return found


def _windows(cells: Tensor, side: int) -> Tensor:
    """The square of this side around each tile: [B, H, W, C] → [N, side², C]."""
    (_, height, width, channels), rim = cells.shape, (side - _TILE) // 2
    padded = F.pad(cells, (0, 0, rim, rim + -width % _TILE, rim, rim + -height % _TILE))
    return padded.unfold(1, side, _TILE).unfold(2, side, _TILE).movedim(3, 5).reshape(-1, side**2, channels)


def _added_up(windows: Tensor, side: int, batch: int, height: int, width: int) -> Tensor:
    """The reverse, in which a cell gets the sum of the windows that cover it."""
    rows, columns, rim = -(-height // _TILE), -(-width // _TILE), (side - _TILE) // 2
    grid = windows.view(batch, rows, columns, side, side, -1).transpose(2, 3)
    if rim:
        sums = windows.new_zeros(batch, rows + 1, _TILE, columns + 1, _TILE, windows.shape[2])
        for down, band in enumerate(grid.split(_TILE, 2)):
            for right, part in enumerate(band.split(_TILE, 4)):
                sums[:, down : down + rows, : part.shape[2], right : right + columns, : part.shape[4]] += part
        grid = sums
    return grid.flatten(3, 4).flatten(1, 2)[:, rim : rim + height, rim : rim + width]
