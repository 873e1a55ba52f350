import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from benchmarks import label_scenes
from toolkit.evaluation.per_image import predicted_classes
from toolkit.utils.errors import InputError


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float64])
def test_predicted_classes_equal_argmax(dtype):
    scores = torch.randn(7, 150, 131, generator=torch.Generator().manual_seed(0)).round(decimals=1).to(dtype)
    scores[:, 0] = -torch.inf
    for view in (scores, scores[:, 3:, ::2], scores.clone().requires_grad_()):
        assert np.array_equal(predicted_classes(view, "x"), view.argmax(0))
    scores[3, -1, -1] = torch.nan
    with pytest.raises(InputError, match=r"a\.jpg: .* NaN"):
        predicted_classes(scores, "a.jpg")


RANKS = """
import os, pickle, sys
from pathlib import Path
import torch.distributed as dist
from tests.evaluation.label_data import *
from toolkit.evaluation import *

root = Path(sys.argv[1])
for world in (1, 2, 3):
    children = []
    for rank in range(world):
        if child := os.fork():
            children.append(child)
            continue
        dist.init_process_group("gloo", f"file://{root}/store{world}", rank=rank, world_size=world)
        out, city = root / f"out{world}", cityscapes_samples(root / "city")
        jobs = [
            (panoptic_samples(root / "panoptic"), lambda: COCOPanopticEvaluator("panoptic", out)),
            (semantic_samples(root / "semantic", 5), lambda: SemSegEvaluator("semantic", output_dir=out)),
            (city, lambda: CityscapesInstanceEvaluator("city", out)),
            (city, lambda: CityscapesSemSegEvaluator("city", out)),
        ]
        # Of two ranks, both have the first image. Of three, the first rank has none.
        share = {1: [[0, 1, 2, 3, 4]], 2: [[0, 2, 4], [3, 1, 0]], 3: [[], [4, 1], [0, 2, 3]]}[world][rank]
        results = [run(make(), [samples[i] for i in share]) for samples, make in jobs]
        (root / f"results{world}-{rank}").write_bytes(pickle.dumps(results))
        dist.barrier()
        os._exit(0)
    assert not any([os.waitpid(child, 0)[1] for child in children])
"""


def test_results_and_files_are_the_same_at_any_number_of_ranks(tmp_path):
    label_scenes.write_panoptic(tmp_path / "panoptic", 5, 0, (40, 60), 6)
    label_scenes.write_semantic(tmp_path / "semantic", 5, 0, (40, 60), 5)
    label_scenes.write_cityscapes(tmp_path / "city", 5, 0, (60, 90))
    subprocess.run([sys.executable, "-c", RANKS, tmp_path], check=True, cwd=Path(__file__).parents[2])

    def outcome(world):
        out = tmp_path / f"out{world}"
        files = {path.relative_to(out): path.read_bytes() for path in out.rglob("*") if path.is_file()}
        return repr(pickle.loads((tmp_path / f"results{world}-0").read_bytes())), files

    assert "PQ" in outcome(1)[0] and len(outcome(1)[1]) > 18
    assert outcome(1) == outcome(2) == outcome(3)
    assert pickle.loads((tmp_path / "results3-1").read_bytes()) == [None] * 4


def test_scoring_files_does_not_import_torch():
    names = "evaluate_panoptic, evaluate_sem_seg, evaluate_cityscapes_instances, evaluate_cityscapes_sem_seg"
    script = f"import sys; from toolkit.evaluation import {names}; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
