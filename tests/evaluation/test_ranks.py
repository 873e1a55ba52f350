"""Results are the same to the bit at 1, 2 and 3 ranks. torchrun runs this file as a script."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch.distributed as dist

from tests.evaluation.detection.test_own_protocols import BOXES
from tests.evaluation.scenes import federate, make_scenes, model_outputs
from tests.evaluation.segmentation.label_data import run
from tests.evaluation.test_private_hooks import Scores
from toolkit.evaluation import COCOEvaluator, LVISEvaluator, PascalVOCDetectionEvaluator, RotatedCOCOEvaluator
from toolkit.structures import Instances

# Which images each rank sees: uneven shares with padding, a rank with none, and one with no predictions.
SHARES = {
    1: [[range(8)]],
    2: [[[7, 5, 3, 1], [0, 2, 4, 6]], [[], range(8)]],
    3: [[[0, 3, 6], [1, 4, 7], [2, 5, 0]], [[0], [], range(1, 8)]],
}


def evaluate_shares(rank, ranks, root):
    dataset, results = make_scenes(1)
    pairs = model_outputs(dataset, [r for r in results if r["image_id"] != dataset["images"][0]["id"]])
    for _, output in pairs:
        found = output["instances"]
        output["proposals"] = Instances(
            (1, 1), proposal_boxes=found.pred_boxes, objectness_logits=found.scores
        )
    outcomes = []
    for shares in SHARES[ranks]:
        outcome, folder = {}, root / f"{ranks}-{len(outcomes)}"
        for evaluator in (
            COCOEvaluator(dataset, output_dir=folder),
            Scores(dataset),
            LVISEvaluator(federate(dataset, 0)),
            PascalVOCDetectionEvaluator(dataset),
            RotatedCOCOEvaluator(dataset, protocol=BOXES),
        ):
            figures = run(evaluator, [pairs[i] for i in shares[rank]])
            assert bool(figures) == (rank == 0)
            arrays = {task: [r.precision, r.recall, r.scores] for task, r in evaluator.results.items()}
            outcome[type(evaluator).__name__] = figures, arrays
        outcomes.append(outcome | {path.name: path.read_bytes() for path in folder.glob("*.json")})
    return outcomes


def test_one_two_and_three_ranks(tmp_path):
    checkout = str(Path(__file__).parents[2])
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    done = subprocess.run(
        [*torchrun, "--nproc-per-node=3", "-m", "tests.evaluation.test_ranks", tmp_path],
        capture_output=True,
        text=True,
        cwd=checkout,
    )
    assert done.returncode == 0, done.stderr
    [expected] = evaluate_shares(0, 1, tmp_path)
    assert [*expected["COCOEvaluator"][0]] == ["box_proposals", "bbox", "segm", "keypoints"]
    np.testing.assert_equal(pickle.loads((tmp_path / "outcomes").read_bytes()), [expected] * 4)


if __name__ == "__main__":
    root, rank = Path(sys.argv[1]), int(os.environ["RANK"])
    dist.init_process_group("gloo")
    outcomes = evaluate_shares(rank, 3, root)
    dist.destroy_process_group()
    if rank < 2:
        dist.init_process_group("gloo", store=dist.FileStore(str(root / "store"), 2), rank=rank, world_size=2)
        outcomes += evaluate_shares(rank, 2, root)
        dist.destroy_process_group()
    if rank == 0:
        (root / "outcomes").write_bytes(pickle.dumps(outcomes))
