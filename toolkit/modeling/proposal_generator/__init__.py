"""A registry and a helper for first stages. The R-CNN family's own generators are not here."""

from toolkit.modeling.proposal_generator.build import PROPOSAL_GENERATOR_REGISTRY, build_proposal_generator

__all__ = ["PROPOSAL_GENERATOR_REGISTRY", "build_proposal_generator"]
