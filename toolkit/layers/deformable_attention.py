"""Multi-scale deformable attention, from "Deformable DETR" (Zhu et al., 2021).

This module also stands in for `MultiScaleDeformableAttention`, the extension that projects compile.
"""

import torch
from torch import Tensor

from .ops.attention_sampling import attention_backward_operator, attention_operator
from .ops.checks import check_float, check_tensor
from .ops.native import real_dtype


def multi_scale_deformable_attention(
    value: Tensor,
    spatial_shapes: Tensor,
    level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> Tensor:
    """For each query and head, the weighted sum of bilinear samples from the levels of a feature pyramid.

    Args:
        value: (N, S, heads, channels). The S pixels are those of all L levels, each level row by row.
        spatial_shapes: integer (L, 2), each level's height and width.
        level_start_index: integer (L,), each level's first pixel. A level that does not lie within the S
            pixels is an error on the CPU, and gives NaN on a GPU.
        sampling_locations: (N, queries, heads, L, points, 2) as x, y. A level's outer corners are (0, 0)
            and (1, 1), and it is zero beyond them. A location that is not finite samples zero.
        attention_weights: (N, queries, heads, L, points). They are used as they are.

    Returns:
        (N, queries, heads * channels), in the type of `value`.
    """
    return attention_operator(
        *_checked(value, spatial_shapes, level_start_index, sampling_locations, attention_weights)
    )


def ms_deform_attn_forward(
    value: Tensor,
    spatial_shapes: Tensor,
    level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: int = 64,
) -> Tensor:
    """`multi_scale_deformable_attention`. It takes any batch size, so `im2col_step` has no effect."""
    return multi_scale_deformable_attention(
        value, spatial_shapes, level_start_index, sampling_locations, attention_weights
    )


def ms_deform_attn_backward(
    value: Tensor,
    spatial_shapes: Tensor,
    level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    grad_output: Tensor,
    im2col_step: int = 64,
) -> list[Tensor]:
    """The gradients of `value`, `sampling_locations` and `attention_weights`, given that of the output."""
    inputs = _checked(value, spatial_shapes, level_start_index, sampling_locations, attention_weights)
    shape = (*attention_weights.shape[:2], value.shape[2] * value.shape[3])
    check_tensor("grad_output", grad_output, shape, value)
    grads = attention_backward_operator(grad_output.to(value.dtype), *inputs)
    learned = value, sampling_locations, attention_weights
    return [grad.to(tensor.dtype) for grad, tensor in zip(grads, learned, strict=True)]


def _checked(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> tuple[Tensor, ...]:
    """The operator's arguments."""
    check_tensor("value", value, ("N", "S", "heads", "channels"))
    check_float("value", value)
    check_tensor("spatial_shapes", shapes, ("L", 2))
    images, heads, count = value.shape[0], value.shape[2], shapes.shape[0]
    check_tensor("level_start_index", starts, (count,))
    for name, tensor in ("spatial_shapes", shapes), ("level_start_index", starts):
        if tensor.is_floating_point():
            raise TypeError(f"`{name}` must hold integers, not {tensor.dtype}.")
    check_tensor("sampling_locations", locations, (images, "queries", heads, count, "points", 2), value)
    check_tensor("attention_weights", weights, locations.shape[:5], value)
    levels = torch.cat([part.to(value.device, torch.int64) for part in (shapes, starts[:, None])], 1)
    real = real_dtype(value.dtype)
    return value, levels, locations.to(real), weights.to(real)
