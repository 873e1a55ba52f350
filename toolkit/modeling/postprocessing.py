"""Bring predictions from the resolution that a model saw to the original image's."""

import torch
from torch import Tensor

from toolkit import _C
from toolkit.structures import Instances, ROIMasks
from toolkit.utils.errors import InputError
from toolkit.utils.threads import get_num_threads


def detector_postprocess(
    results: Instances, output_height: int, output_width: int, mask_threshold: float = 0.5
) -> Instances:
    """Rescale detections, clip their boxes and drop the empty ones. `results` is not changed.

    Args:
        results: with `pred_boxes` or `proposal_boxes`; optionally `pred_masks`, as ROIMasks or (N, 1, M, M)
            probabilities within each box, and `pred_keypoints` (N, K, 3).

    Returns:
        Instances of the output size, where `pred_masks` is bool (N, output_height, output_width).
    """
    fields = dict(results.get_fields())
    name = next((name for name in ("pred_boxes", "proposal_boxes") if name in fields), None)
    if name is None:
        raise InputError(f"The instances need pred_boxes or proposal_boxes, but have {list(fields)}.")
    size = int(output_height), int(output_width)
    stretch = size[1] / results.image_size[1], size[0] / results.image_size[0]
    boxes = fields[name] = fields[name].clone()
    boxes.scale(*stretch)
    boxes.clip(size)
    if "pred_keypoints" in fields:
        points = fields["pred_keypoints"]
        fields["pred_keypoints"] = points * points.new_tensor(stretch + (1,) * (points.shape[2] - 2))
    resized = Instances(size, **fields)
    if not (keep := boxes.nonempty()).all():
        resized = resized[keep]
    if "pred_masks" in fields:
        masks = resized.pred_masks
        if not isinstance(masks, ROIMasks):
            if masks.ndim != 4 or masks.shape[1] != 1:
                raise InputError(
                    f"pred_masks is (N, 1, M, M), one mask within each box, not {tuple(masks.shape)}."
                )
            masks = ROIMasks(masks[:, 0])
        resized.pred_masks = masks.to_bitmasks(resized.get(name), *size, mask_threshold).tensor
    return resized


def sem_seg_postprocess(
    result: Tensor, img_size: tuple[int, int], output_height: int, output_width: int
) -> Tensor:
    """Cut class scores (C, H, W) to the unpadded `img_size` (height, width), and resize them bilinearly."""
    height, width = img_size
    unpadded, size = result[:, :height, :width], (int(output_height), int(output_width))
    watched = result.requires_grad or torch.compiler.is_compiling() or torch.jit.is_tracing()
    if not watched and result.is_cpu and result.dtype is torch.float32 and result.stride(2) == 1:
        return torch.from_numpy(_C.predictions.resize(unpadded.numpy(), *size, get_num_threads()))
    return torch.nn.functional.interpolate(unpadded[None], size, mode="bilinear")[0]
