import subprocess
import sys

import numpy as np
import pytest
import torch

from benchmarks import label_scenes
from tests.evaluation.segmentation.label_data import (
    cityscapes_samples,
    panoptic_samples,
    run,
    semantic_samples,
)
from tests.processes import on_ranks
from toolkit.evaluation import (
    CityscapesInstanceEvaluator,
    CityscapesSemSegEvaluator,
    COCOPanopticEvaluator,
    SemSegEvaluator,
)
from toolkit.evaluation.common.per_image import predicted_classes
from toolkit.utils import comm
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


def score_own_share(root):
    world = comm.get_world_size()
    out, city = root / f"out{world}", cityscapes_samples(root / "city")
    jobs = [
        (panoptic_samples(root / "panoptic"), lambda: COCOPanopticEvaluator("panoptic", out)),
        (semantic_samples(root / "semantic", 5), lambda: SemSegEvaluator("semantic", output_dir=out)),
        (city, lambda: CityscapesInstanceEvaluator("city", out)),
        (city, lambda: CityscapesSemSegEvaluator("city", out)),
    ]
    # Of two ranks, both have the first image. Of three, the first rank has none.
    shares = {1: [[0, 1, 2, 3, 4]], 2: [[0, 2, 4], [3, 1, 0]], 3: [[], [4, 1], [0, 2, 3]]}[world]
    return [run(make(), [samples[i] for i in shares[comm.get_rank()]]) for samples, make in jobs]


def test_results_and_files_are_the_same_at_any_number_of_ranks(tmp_path):
    label_scenes.write_panoptic(tmp_path / "panoptic", 5, 0, (40, 60), 6)
    label_scenes.write_semantic(tmp_path / "semantic", 5, 0, (40, 60), 5)
    label_scenes.write_cityscapes(tmp_path / "city", 5, 0, (60, 90))
    results = {world: on_ranks(world, score_own_share, tmp_path) for world in (1, 2, 3)}

    def outcome(world):
        out = tmp_path / f"out{world}"
        files = {path.relative_to(out): path.read_bytes() for path in out.rglob("*") if path.is_file()}
        return repr(results[world][0]), files

    assert "PQ" in outcome(1)[0] and len(outcome(1)[1]) > 18
    assert outcome(1) == outcome(2) == outcome(3)
    assert results[3][1] == [None] * 4


def test_scoring_files_does_not_import_torch():
    names = "evaluate_panoptic, evaluate_sem_seg, evaluate_cityscapes_instances, evaluate_cityscapes_sem_seg"
    script = f"import sys; from toolkit.evaluation import {names}; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
