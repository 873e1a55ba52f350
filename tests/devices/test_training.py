"""Mixed precision, and resuming to the bit, under both kinds of trainer."""

from pathlib import Path

import pytest
import torch

import projects
from projects.shapes_centers import train_net
from tests.devices.models import Sampler, sampler_runner
from tests.engine.support import NoisyData, weights
from toolkit.checkpoint import DetectionCheckpointer
from toolkit.config import LazyConfig
from toolkit.data import Loader
from toolkit.data.samplers import TrainingSampler
from toolkit.engine import AMPTrainer, Runner, default_argument_parser

PROJECTS = Path(projects.__file__).parent
TYPES = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)


@TYPES
def test_the_runner_resumes_exactly(device, dtype, deterministic, tmp_path):
    def runner(name, **more):
        loader = {"dataset": NoisyData(), "batch_size": 4, "pin_memory": True}
        options = {
            "amp": str(dtype),
            "ema": 0.9,
            "clip_grad": 1,
            "eval_period": 5,
            "train_dataloader": loader,
        }
        return sampler_runner(device, tmp_path / name, checkpointer={"period": 7}, **options, **more)

    runner("broken").train(9)
    unbroken, resumed = runner("unbroken"), runner("broken", resume=True)
    initial = weights(unbroken.model)
    assert unbroken.train() == resumed.train()
    assert weights(unbroken.model) == weights(resumed.model)
    assert weights(resumed.model)["deform.weight"] != initial["deform.weight"]
    assert resumed.model.types == {dtype} and resumed.model.bias.device.type == device
    if dtype is torch.float16:
        # The first scale overflows, so a scaler that started afresh would skip other steps.
        assert unbroken.optim_wrapper.scaler.get_scale() == resumed.optim_wrapper.scaler.get_scale() < 2**16


@TYPES
def test_the_amp_trainer_resumes_exactly(device, dtype, deterministic, tmp_path):
    def trainer(seed):
        torch.manual_seed(seed)
        model, loader = Sampler().to(device), Loader(NoisyData(), TrainingSampler(20), 4, seed=1)
        made = AMPTrainer(model, loader, torch.optim.AdamW(model.parameters()), precision=dtype)
        return made, DetectionCheckpointer(model, tmp_path, trainer=made)

    unbroken, _ = trainer(0)
    unbroken.train(0, 12)
    broken, checkpointer = trainer(0)
    broken.train(0, 7)
    checkpointer.save("model")
    resumed, checkpointer = trainer(1)
    checkpointer.resume_or_load("")
    resumed.train(7, 12)
    assert weights(resumed.model) == weights(unbroken.model) != weights(broken.model)
    assert resumed.grad_scaler.state_dict() == unbroken.grad_scaler.state_dict()


def test_a_run_goes_on_on_the_cpu_and_back(device, tmp_path):
    for place, stop in (device, 4), ("cpu", 8), (device, 12):
        runner = sampler_runner(place, tmp_path, resume=True, ema=0.9, checkpointer={"period": 4})
        runner.train(4)
        assert runner.iter == stop
    on_cpu = sampler_runner("cpu", init_checkpoint=tmp_path / "model_final.pth").test()
    assert on_cpu["fit"] == pytest.approx(runner.results["fit"], rel=1e-3)


@pytest.mark.usefixtures("clean_catalogs")
@pytest.mark.parametrize("project", ["shapes_yolo", "shared_backbone"])
def test_the_projects_train_and_validate(device, project, tmp_path):
    cfg = LazyConfig.load(PROJECTS / project / "config.py")
    cfg.train.update(output_dir=str(tmp_path), device=device, amp=device != "cpu")
    if project == "shapes_yolo":
        cfg.train.update(max_epochs=2, iters_per_epoch=2)
        loaders = [cfg.dataloader.train, cfg.dataloader.test]
    else:
        cfg.train.max_iter = 6
        loaders = [
            task[key] for task in cfg.trainer.multi_task.tasks for key in ("train_loader", "test_loader")
        ]
    for loader in loaders:
        loader.dataset.names.num_images = 4
    for loader in loaders[::2]:
        loader.total_batch_size = 2
    runner = Runner.from_cfg(cfg)
    runner.train()
    assert 0 <= runner.results.get("detection", runner.results)["bbox"]["AP"] <= 100


@pytest.mark.usefixtures("clean_catalogs", "own_loggers")
def test_a_default_trainer_trains_and_evaluates(device, tmp_path):
    words = ["--config-file", str(PROJECTS / "shapes_centers/config.yaml"), "OUTPUT_DIR", str(tmp_path)]
    words += ["MODEL.DEVICE", device, "SOLVER.AMP.ENABLED", "True", "SOLVER.MAX_ITER", "12"]
    results = train_net.main(default_argument_parser().parse_args(words))
    assert 0 <= results["bbox"]["AP"] <= 100
