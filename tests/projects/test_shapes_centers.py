import json
import logging
from pathlib import Path

import numpy as np
import pytest
import torch

from projects.shapes_centers import train_net
from tests.engine.support import weights
from toolkit.config import CfgNode
from toolkit.data import DatasetCatalog
from toolkit.data.detection_utils import read_image
from toolkit.engine import DefaultPredictor, default_argument_parser
from toolkit.utils.errors import InputError

pytestmark = pytest.mark.usefixtures("clean_catalogs", "own_loggers")


def test_it_trains_resumes_exactly_evaluates_and_predicts(tmp_path):
    def main(*flags):
        config = str(Path(train_net.__file__).with_name("config.yaml"))
        words = ["--config-file", config, *flags, "OUTPUT_DIR", str(tmp_path)]
        return train_net.main(default_argument_parser().parse_args(words))["bbox"]

    results, final = main(), tmp_path / "model_final.pth"
    assert results["AP50"] >= 70
    rows = [json.loads(line) for line in (tmp_path / "metrics.json").read_text().splitlines()]
    assert (rows[0]["iteration"], rows[-1]["bbox/AP"]) == (19, results["AP"])
    assert {"loss_center", "loss_box", "total_loss", "lr", "time", "data_time"} <= rows[0].keys()
    logging.getLogger("detectron2.trainer").info("A project's own line")
    assert "A project's own line" in (tmp_path / "log.txt").read_text()

    unbroken = weights(final)
    final.unlink()
    (tmp_path / "last_checkpoint").write_text("model_0000139.pth")
    assert main("--resume", "SEED", "5")["AP"] == results["AP"]
    assert weights(final) == unbroken
    assert main("--eval-only", "MODEL.WEIGHTS", str(final))["AP"] == results["AP"]

    predictor = DefaultPredictor(CfgNode(CfgNode.load_yaml_with_base(str(tmp_path / "config.yaml"))))
    record = DatasetCatalog.get("centers_val")[0]
    found = predictor(read_image(record["file_name"], "BGR"))["instances"]
    saved = json.loads((tmp_path / "inference/coco_instances_results.json").read_text())
    scores = [row["score"] for row in saved if row["image_id"] == record["image_id"]]
    assert found.image_size == (record["height"], record["width"])
    assert torch.allclose(found.scores, torch.tensor(scores), atol=1e-4)
    with pytest.raises(InputError, match="BGR order"):
        predictor(np.zeros((4, 4), np.uint8))
