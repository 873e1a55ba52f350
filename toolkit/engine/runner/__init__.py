"""Train, validate and test a model whose parts come as objects or configs.

The Runner is built up in three steps: `scoring`, `state` and `training`.
"""

from toolkit.engine.runner.training import Runner

__all__ = ["Runner"]
