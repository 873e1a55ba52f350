"""A data recipe of the zoo as it is written, and its description for the peers.

Run with `CONFIG ROOT FILE`, it writes that description.
"""

import json
import os
import sys
from pathlib import Path


def _train_config(config, root):
    os.environ["TOOLKIT_DATASETS"] = root
    from toolkit import model_zoo

    return model_zoo.get_config(f"common/data/{config}.py").dataloader.train


def toolkit(config, root):
    train = _train_config(config, root)
    from toolkit.config import instantiate

    def build(workers):
        train.num_workers = workers
        return instantiate(train)

    return build


def description(config, root):
    """In plain values: the records, the batch size, the mapper's arguments and its augmentations."""
    train = _train_config(config, root)
    from omegaconf import OmegaConf

    from toolkit.config import instantiate

    steps = OmegaConf.to_container(train.mapper.pop("augmentations"), resolve=True)
    del train.mapper["_target_"]
    return {
        "records": list(instantiate(train.dataset)),
        "batch_size": train.total_batch_size,
        "mapper": {name: instantiate(value) for name, value in train.mapper.items()},
        "augmentations": {step.pop("_target_").__name__: step for step in steps},
    }


if __name__ == "__main__":
    text = json.dumps(description(*sys.argv[1:3]), default=lambda array: array.tolist())
    Path(sys.argv[3]).write_text(text)
