"""The registry of first stages, which projects fill. Some keep a whole one-stage head there."""

from typing import Any

from toolkit.modeling.registry import ProjectRegistry

PROPOSAL_GENERATOR_REGISTRY = ProjectRegistry("PROPOSAL_GENERATOR", ("RPN", "RRPN"))


def build_proposal_generator(cfg: Any, input_shape: Any) -> Any:
    """Build `cfg.MODEL.PROPOSAL_GENERATOR.NAME`. "PrecomputedProposals" gives None."""
    if cfg.MODEL.PROPOSAL_GENERATOR.NAME == "PrecomputedProposals":
        return None
    return PROPOSAL_GENERATOR_REGISTRY.build_part(cfg, input_shape)
