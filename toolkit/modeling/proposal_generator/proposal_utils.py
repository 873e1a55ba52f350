"""Train a second stage on the true boxes too."""

import math
from collections.abc import Sequence

from toolkit.structures import Boxes, Instances
from toolkit.utils.errors import InputError

_CERTAIN = math.log(1e10)  # the logit of a probability of 1 - 1e-10


def add_ground_truth_to_proposals(
    gt: Sequence[Instances | Boxes], proposals: Sequence[Instances]
) -> list[Instances]:
    """Each image's proposals, followed by its objects as proposals that are certain.

    A field of the proposals other than `proposal_boxes` and `objectness_logits` must be one of `gt` too.
    """
    if len(gt) != len(proposals):
        raise InputError(f"There are proposals for {len(proposals)} images, and objects for {len(gt)}.")
    return [*map(_with_objects, gt, proposals)]


def _with_objects(gt: Instances | Boxes, proposals: Instances) -> Instances:
    fields = dict(gt.get_fields()) if isinstance(gt, Instances) else {"gt_boxes": gt}
    fields["proposal_boxes"] = fields["gt_boxes"]
    fields["objectness_logits"] = proposals.objectness_logits.new_full((len(gt),), _CERTAIN)
    wanted = proposals.get_fields()
    if missing := wanted.keys() - fields.keys():
        raise InputError(f"The proposals have the field {min(missing)!r}, so the objects need it too.")
    return Instances.cat([proposals, Instances(proposals.image_size, **{key: fields[key] for key in wanted})])
