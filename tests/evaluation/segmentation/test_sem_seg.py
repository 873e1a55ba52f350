import json
import math
import shutil

import numpy as np
import pytest
import torch

from benchmarks.label_scenes import save, write_semantic
from tests.evaluation.segmentation.label_data import run, semantic_samples
from tests.processes import on_ranks
from toolkit.annotations import rle
from toolkit.data import DatasetCatalog, MetadataCatalog
from toolkit.evaluation import SemSegEvaluator, evaluate_sem_seg
from toolkit.evaluation.common.per_image import predicted_classes
from toolkit.io.images import read_label_map
from toolkit.utils import comm
from toolkit.utils.errors import InputError

pytestmark = pytest.mark.usefixtures("clean_catalogs")
NAMES = [f"c{i}" for i in range(9)]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("semantic")
    write_semantic(root, 8, 0, (50, 70), len(NAMES))
    return root


def assert_equals_torchmetrics(results, truth, found, names, ignore_label):
    from torchmetrics.functional.classification import multiclass_accuracy, multiclass_jaccard_index

    def theirs(metric, average):
        tensors = [
            torch.from_numpy(np.concatenate([one.ravel() for one in maps])).long() for maps in (found, truth)
        ]
        return pytest.approx(
            (100 * metric(*tensors, len(names), average, ignore_index=ignore_label)).tolist(), 1e-5
        )

    assert results["mIoU"] == theirs(multiclass_jaccard_index, "macro")
    assert results["fwIoU"] == theirs(multiclass_jaccard_index, "weighted")
    assert results["pACC"] == theirs(multiclass_accuracy, "micro")
    assert np.nan_to_num([results[f"IoU-{name}"] for name in names]) == theirs(multiclass_jaccard_index, None)
    accuracies = [results[f"ACC-{name}"] for name in names]
    assert np.nan_to_num(accuracies) == theirs(multiclass_accuracy, None)
    assert results["mACC"] == pytest.approx(np.nanmean(accuracies))


def test_equals_torchmetrics(root):
    truth, found = ([*map(read_label_map, sorted((root / side).iterdir()))] for side in ("truth", "found"))
    results = evaluate_sem_seg(root / "truth", root / "found", NAMES)["sem_seg"]
    assert_equals_torchmetrics(results, truth, found, NAMES, 255)


def test_real_label_maps(real_sample, tmp_path):
    paths = sorted(real_sample("exports/voc-seg/labelformat").glob("*.png"))
    truth = [*map(read_label_map, paths)]
    found = [np.roll(labels, 9, axis=1) % 255 for labels in truth]
    for path, labels in zip(paths, found, strict=True):
        save(tmp_path / path.name, labels)
    names = [f"c{i}" for i in range(21)]
    assert_equals_torchmetrics(
        evaluate_sem_seg(paths[0].parent, tmp_path, names)["sem_seg"], truth, found, names, 255
    )


def test_the_evaluator_equals_the_files_and_writes_its_own(root, tmp_path):
    samples = semantic_samples(root, len(NAMES))
    MetadataCatalog.get("semantic").stuff_dataset_id_to_contiguous_id = {100 + i: i for i in range(9)}
    evaluator = SemSegEvaluator("semantic", output_dir=tmp_path)
    results = run(evaluator, samples + samples[:2])
    assert results == evaluator.evaluate() == evaluate_sem_seg(root / "truth", root / "found", NAMES)
    assert torch.load(tmp_path / "sem_seg_evaluation.pth") == results["sem_seg"]
    written = json.loads((tmp_path / "sem_seg_predictions.json").read_text())
    redrawn = sum(
        rle.decode(r["segmentation"]) * r["category_id"] for r in written if r["file_name"] == "3.jpg"
    )
    assert np.array_equal(redrawn, read_label_map(root / "found/3.png") + 100)


def test_a_loading_function_of_ones_own(root):
    samples = semantic_samples(root, len(NAMES))
    evaluator = SemSegEvaluator(
        "semantic", sem_seg_loading_fn=lambda path, dtype: np.full((50, 70), 4, dtype)
    )
    assert (
        run(evaluator, [(sample, {"sem_seg": torch.full((50, 70), 4)}) for sample, _ in samples])["sem_seg"][
            "mIoU"
        ]
        == 100
    )


def test_images_that_were_never_seen_are_missed(root, caplog):
    samples = semantic_samples(root, len(NAMES))
    evaluator = SemSegEvaluator("semantic")
    blank = [(sample, {"sem_seg": torch.full((50, 70), 255)}) for sample, _ in samples[5:]]
    assert run(evaluator, samples[:5] + blank) == run(evaluator, samples[:5])
    assert "3 of 8 images have no prediction" in caplog.text
    names = [sample["file_name"] for sample, _ in samples[:5]]
    assert evaluator.evaluate(names) == run(evaluator, samples, file_names=names)


def test_absent_classes_and_other_labels_to_ignore(tmp_path):
    save(tmp_path / "truth/a/x.y.PNG", np.array([[0, 300, 300, 300, 2]], np.uint16))
    save(tmp_path / "found/a/x.y.tif", np.array([[7, 300, 5, 0, 2]], np.uint16))
    (tmp_path / "found/a/._x.y.png").write_text("left by macOS")
    results = evaluate_sem_seg(tmp_path / "truth", tmp_path / "found", ignore_label=0)["sem_seg"]
    assert math.isnan(results.pop("ACC-5"))
    per_class = {"IoU-2": 100, "IoU-5": 0, "IoU-300": 100 / 3, "ACC-2": 100, "ACC-300": 100 / 3}
    assert results == pytest.approx({"mIoU": 400 / 9, "fwIoU": 50, "mACC": 200 / 3, "pACC": 50, **per_class})


def test_one_channel_is_ids_or_refused(root):
    samples = semantic_samples(root, len(NAMES))
    ids = [(sample, output["sem_seg"].argmax(0, keepdim=True)) for sample, output in samples]
    evaluator = SemSegEvaluator("semantic")
    assert run(evaluator, [(sample, {"sem_seg": one}) for sample, one in ids]) == run(evaluator, samples)
    with pytest.raises(InputError, match="one channel"):
        run(evaluator, [(sample, {"sem_seg": one.float()}) for sample, one in ids])


def test_bad_input(root, tmp_path):
    sample = semantic_samples(root, len(NAMES))[0][0]
    for given, labels, message in [
        (sample, torch.full((50, 70), 9), "0.png: the prediction has label 9"),
        (sample, torch.zeros(9, 25, 35), r"size is \(25, 35\)"),
        ({"file_name": "other.jpg"}, torch.zeros(9, 50, 70), "other.jpg is not an image of semantic"),
    ]:
        with pytest.raises(InputError, match=message):
            run(SemSegEvaluator("semantic"), [(given, {"sem_seg": labels})])
    with pytest.raises(InputError, match="the ground truth has label"):
        evaluate_sem_seg(root / "truth", root / "truth", NAMES[:3])
    shutil.copy(root / "found/0.png", tmp_path / "extra.png")
    with pytest.raises(InputError, match=r"extra\.png has no ground truth"):
        evaluate_sem_seg(root / "truth", tmp_path)
    with pytest.raises(InputError, match="is not a folder"):
        evaluate_sem_seg(root / "truth", tmp_path / "none")


def score_from_a_folder_of_ones_own(root, names_by_rank):
    rank = comm.get_rank()
    records = [
        {"file_name": f"/machine{rank}/{name}", "sem_seg_file_name": str(root / f"truth/{row}.png")}
        for row, name in enumerate(names_by_rank[rank])
    ]
    DatasetCatalog.register("mounted", lambda: records[::-1] if rank else records)
    MetadataCatalog.get("mounted").set(stuff_classes=NAMES, ignore_label=255)
    pairs = [(one, {"sem_seg": read_label_map(one["sem_seg_file_name"])}) for one in records[rank::2]]
    try:
        return run(SemSegEvaluator("mounted"), pairs)
    except InputError as error:
        return str(error)


def test_ranks_may_keep_the_dataset_in_different_folders(root):
    names = ["a/0.jpg", "b/0.jpg", "a/1.jpg", "b/1.jpg"]
    assert on_ranks(2, score_from_a_folder_of_ones_own, root, [names, names])[0]["sem_seg"]["mIoU"] == 100
    other = [*names[:3], "c/1.jpg"]
    assert "Another rank has c/1.jpg" in on_ranks(2, score_from_a_folder_of_ones_own, root, [names, other])[0]


class FillsTheMatrix(SemSegEvaluator):
    def process(self, inputs, outputs):
        for sample, output in zip(inputs, outputs, strict=True):
            found = predicted_classes(output["sem_seg"].to(self._cpu_device), "")
            truth = self.sem_seg_loading_fn(self.input_file_to_gt_file[sample["file_name"]], dtype=int)
            truth[truth == self._ignore_label] = self._num_classes
            np.add.at(self._conf_matrix, (found, truth), 1)
            self._predictions.extend(self.encode_json_sem_seg(found, sample["file_name"]))


def test_a_subclass_may_use_detectron2s_matrix(root, tmp_path):
    samples = semantic_samples(root, len(NAMES))
    plain = SemSegEvaluator("semantic", output_dir=tmp_path / "plain")
    own = FillsTheMatrix("semantic", output_dir=tmp_path / "own")
    assert run(own, samples[:1]) != run(own, samples) == run(plain, samples)
    files = [(tmp_path / name / "sem_seg_predictions.json").read_text() for name in ("plain", "own")]
    assert files[0] == files[1]
    np.testing.assert_array_equal(plain._conf_matrix, own._conf_matrix)
    assert plain._predictions == own._predictions
    assert plain.evaluate() == own.evaluate()


def test_classes_that_share_a_name_each_keep_their_figures(root):
    folders = root / "truth", root / "found"
    apart = evaluate_sem_seg(*folders, NAMES)["sem_seg"]
    shared = evaluate_sem_seg(*folders, ["c1", *NAMES[1:]])["sem_seg"]
    assert (shared["IoU-c1 (0)"], shared["IoU-c1 (1)"]) == (apart["IoU-c0"], apart["IoU-c1"])
