"""Train or evaluate the centre detector."""

import argparse
import os
from typing import Any

from projects.shapes import shapes
from projects.shapes_centers.model import add_centers_config
from toolkit.checkpoint import DetectionCheckpointer
from toolkit.config import CfgNode, get_cfg
from toolkit.engine import DefaultTrainer, default_argument_parser, default_setup, launch
from toolkit.evaluation import COCOEvaluator


class Trainer(DefaultTrainer):
    @classmethod
    def build_evaluator(cls, cfg: CfgNode, dataset_name: str) -> COCOEvaluator:
        return COCOEvaluator(dataset_name, output_dir=os.path.join(cfg.OUTPUT_DIR, "inference"))


def setup(args: argparse.Namespace) -> CfgNode:
    cfg = get_cfg()
    add_centers_config(cfg)
    cfg.merge_from_file(args.config_file)
    cfg.merge_from_list(args.opts)
    cfg.freeze()
    default_setup(cfg, args)
    root = os.path.join(cfg.OUTPUT_DIR, "data")
    shapes("centers_train", 128, 0, root)
    shapes("centers_val", 20, 1, root)
    return cfg


def main(args: argparse.Namespace) -> Any:
    cfg = setup(args)
    if args.eval_only:
        model = Trainer.build_model(cfg)
        DetectionCheckpointer(model, cfg.OUTPUT_DIR).resume_or_load(cfg.MODEL.WEIGHTS, resume=args.resume)
        return Trainer.test(cfg, model)
    trainer = Trainer(cfg)
    trainer.resume_or_load(args.resume)
    return trainer.train()


if __name__ == "__main__":
    options = default_argument_parser().parse_args()
    launch(main, options.num_gpus, options.num_machines, options.machine_rank, options.dist_url, (options,))
