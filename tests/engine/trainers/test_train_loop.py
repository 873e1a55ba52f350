import itertools
import json
import subprocess
import weakref

import pytest
import torch
from fvcore.common.param_scheduler import CosineParamScheduler
from torch import nn

from tests.engine.support import ErrorEvaluator, NoisyData, Regressor, make_runner, weights
from tests.processes import on_ranks
from toolkit.checkpoint import DetectionCheckpointer
from toolkit.config import get_cfg
from toolkit.data import build_detection_test_loader, build_detection_train_loader
from toolkit.engine import (
    AMPTrainer,
    DefaultTrainer,
    HookBase,
    NonFiniteLossError,
    SimpleTrainer,
    create_ddp_model,
    hooks,
)
from toolkit.utils import comm
from toolkit.utils.env import seed_all_rng
from toolkit.utils.errors import InputError

pytestmark = pytest.mark.usefixtures("own_loggers")


class Scalars(Regressor):
    def forward(self, batch):
        outputs = super().forward(batch)
        return {name: loss.mean() for name, loss in outputs.items()} if self.training else outputs


class Interrupted(Exception):
    pass


class Meddler(HookBase):
    """Draws random numbers at every stage, also after the checkpoint, and ends the run at `stop`."""

    def __init__(self, stop=None):
        self.stop, self.drawn, self.backward_passes = stop, [], 0

    def before_train(self):
        torch.rand(1)

    def before_step(self):
        torch.rand(1)
        if self.trainer.iter == self.stop:
            raise Interrupted

    def after_backward(self):
        self.backward_passes += 1

    def after_step(self):
        self.drawn.append(torch.rand(()).item())


class Trainer(DefaultTrainer):
    @classmethod
    def build_model(cls, cfg):
        return Scalars()

    @classmethod
    def build_train_loader(cls, cfg):
        return build_detection_train_loader(
            NoisyData(), mapper=None, total_batch_size=cfg.SOLVER.IMS_PER_BATCH, aspect_ratio_grouping=False
        )

    @classmethod
    def build_test_loader(cls, cfg, dataset_name):
        return build_detection_test_loader(NoisyData(7, noise=0), mapper=None)

    @classmethod
    def build_evaluator(cls, cfg, dataset_name):
        return ErrorEvaluator()

    def build_writers(self):
        return []


class OwnInit(Trainer):
    def __init__(self, cfg):
        super(DefaultTrainer, self).__init__()
        model = self.build_model(cfg)
        optimizer = self.build_optimizer(cfg, model)
        loader = torch.utils.data.DataLoader(NoisyData(), 4, shuffle=True, collate_fn=list)
        model = create_ddp_model(model, broadcast_buffers=False)
        self._trainer = AMPTrainer(model, loader, optimizer)
        self.scheduler = self.build_lr_scheduler(cfg, optimizer)
        self.checkpointer = DetectionCheckpointer(model, cfg.OUTPUT_DIR, trainer=weakref.proxy(self))
        self.start_iter, self.max_iter, self.cfg = 0, cfg.SOLVER.MAX_ITER, cfg
        self.register_hooks(self.build_hooks())


class OwnIterator(Trainer):
    def __init__(self, cfg):
        super().__init__(cfg)
        self._trainer._data_loader_iter = iter(self.data_loader)


def config(folder, *changes):
    cfg = get_cfg()
    cfg.merge_from_list(["OUTPUT_DIR", str(folder), "DATASETS.TEST", ("points",), "TEST.EVAL_PERIOD", 3])
    cfg.SOLVER.update(MAX_ITER=12, STEPS=(9,), WARMUP_ITERS=2, BASE_LR=0.02, IMS_PER_BATCH=8)
    cfg.SOLVER.CHECKPOINT_PERIOD = 3
    cfg.merge_from_list(list(changes))
    return cfg


def run(kind, cfg, seed, stop=None):
    seed_all_rng(seed + comm.get_rank())
    trainer, meddler = kind(cfg), Meddler(stop)
    trainer.register_hooks([meddler])
    trainer.resume_or_load()
    try:
        trainer.train()
    except Interrupted:
        assert not trainer.finished
    comm.synchronize()
    assert meddler.backward_passes == len(set(meddler.drawn)) == trainer.iter - trainer.start_iter
    return trainer.start_iter, meddler.drawn[-3:], [p.tolist() for p in trainer.model.parameters()]


def unbroken_and_resumed(kind, folder):
    precise = ["TEST.PRECISE_BN.ENABLED", kind is Trainer, "TEST.PRECISE_BN.NUM_ITER", 2]
    unbroken = run(kind, config(folder / "a", *precise), 1)
    run(kind, config(folder / "b", *precise), 1, stop=8)
    return unbroken, run(kind, config(folder / "b", *precise), 50)


@pytest.mark.parametrize(("kind", "ranks"), [(Trainer, 2), (OwnInit, 1), (OwnInit, 2), (OwnIterator, 1)])
def test_resuming_is_exact(kind, ranks, tmp_path):
    for unbroken, resumed in on_ranks(ranks, unbroken_and_resumed, kind, tmp_path):
        assert (unbroken[0], resumed[0]) == (0, 6)
        assert unbroken[1:] == resumed[1:]
    assert weights(tmp_path / "a/model_final.pth") == weights(tmp_path / "b/model_final.pth")


def test_a_finished_run_goes_on_under_a_later_end(tmp_path):
    unbroken = run(Trainer, config(tmp_path / "a"), 1)
    run(Trainer, config(tmp_path / "b", "SOLVER.MAX_ITER", 9, "SOLVER.STEPS", ()), 1)
    resumed = run(Trainer, config(tmp_path / "b"), 2)
    assert torch.allclose(torch.tensor(unbroken[2][0]), torch.tensor(resumed[2][0]), atol=1e-6)


def test_resuming_with_another_batch_size_says_that_the_data_starts_afresh(tmp_path, capsys):
    run(Trainer, config(tmp_path), 1, stop=4)
    assert run(Trainer, config(tmp_path, "SOLVER.IMS_PER_BATCH", 4), 1)[0] == 3
    assert "starts afresh" in capsys.readouterr().out


def test_a_runners_checkpoint_is_not_resumed(tmp_path):
    make_runner(tmp_path, max_iter=2).train()
    with pytest.raises(InputError, match=r"MODEL\.WEIGHTS"):
        Trainer(config(tmp_path)).resume_or_load()


def test_precise_statistics_are_those_of_the_data(tmp_path):
    trainer = Trainer(config(tmp_path, "TEST.PRECISE_BN.ENABLED", True, "TEST.PRECISE_BN.NUM_ITER", 5))
    results = trainer.train()
    assert results["fit"]["count"] == 7
    inputs = trainer.model.net[0](NoisyData().points + 0.15)
    assert torch.allclose(trainer.model.net[1].running_mean, inputs.mean(0), atol=0.05)


def simple_trainer(kind=SimpleTrainer, **options):
    model = Scalars()
    loader = torch.utils.data.DataLoader(NoisyData(), 4, collate_fn=list)
    return kind(model, loader, torch.optim.SGD(model.parameters(), 0.01), **options)


def test_the_best_is_remembered_on_resuming(tmp_path):
    scores = iter([1.0, 3.0, 2.0, float("nan")])
    for stop in (5, 8):
        trainer = simple_trainer()
        checkpointer = DetectionCheckpointer(trainer.model, tmp_path, trainer=trainer)
        evaluation = hooks.EvalHook(2, lambda: {"a": {"b": next(scores)}}, eval_after_train=False)
        schedule = hooks.LRScheduler(scheduler=CosineParamScheduler(1, 0))
        trainer.register_hooks([schedule, None, evaluation, hooks.BestCheckpointer(2, checkpointer, "a/b")])
        checkpointer.resume_or_load("")
        trainer.train(trainer.iter + 1 if checkpointer.has_checkpoint() else 0, stop)
    assert trainer.storage.history("lr").values()[0] == (pytest.approx(0.005), 4)
    assert torch.load(tmp_path / "model_best.pth")["iteration"] == 3


def test_an_endless_loader_without_a_state_is_not_replayed(caplog):
    def endless():
        for number in itertools.count():
            taken.append(number)
            yield [NoisyData()[0], NoisyData()[1]]

    state = None
    for start, stop in [(0, 5), (5, 6)]:
        trainer, taken = simple_trainer(), []
        trainer.reset_data_loader(endless)
        if state:
            trainer.load_state_dict(state)
        trainer.train(start, stop)
        state = trainer.state_dict()
    assert taken == [0]
    assert "starts afresh" in caplog.text


def test_a_checkpoint_period_of_0_saves_only_the_end(tmp_path):
    Trainer(config(tmp_path, "SOLVER.CHECKPOINT_PERIOD", 0, "SOLVER.MAX_ITER", 3)).train()
    assert [path.name for path in tmp_path.glob("*.pth")] == ["model_final.pth"]


def scripted_gradients():
    if not hasattr(torch.jit, "script"):
        pytest.skip("this torch has no TorchScript")

    def dice(logits: torch.Tensor):
        shares = logits.sigmoid()
        return (1 - (2 * (shares * shares).sum(-1) + 1) / (shares.sum(-1) + 1)).sum() / 3

    model, scripted, gradients = nn.Linear(8, 64), torch.jit.script(dice), []
    model.register_forward_hook(lambda module, inputs, output: scripted(output))
    trainer = SimpleTrainer(model, [torch.randn(9, 8)], torch.optim.SGD(model.parameters(), 0))
    trainer.register_hooks([hooks.CallbackHook(after_step=lambda _: gradients.append(model.weight.grad))])
    trainer.train(0, 4)
    return gradients[0], gradients[-1]


def test_a_scripted_loss_has_the_same_gradient_in_its_first_calls_as_later():
    assert torch.equal(*scripted_gradients())


def test_a_diverged_run_stops_without_evaluating():
    trainer = simple_trainer()
    nn.init.constant_(trainer.model.net[3].bias, float("inf"))
    trainer.register_hooks([hooks.EvalHook(0, pytest.fail)])
    with pytest.raises(NonFiniteLossError, match="loss_square"):
        trainer.train(0, 1)


@pytest.mark.parametrize(("precision", "used"), [(torch.float16, torch.float32), (torch.bfloat16,) * 2])
def test_precision_on_the_cpu(precision, used):
    trainer, seen = simple_trainer(AMPTrainer, precision=precision), set()
    trainer.model.net.register_forward_hook(lambda module, inputs, output: seen.add(output.dtype))
    trainer.train(0, 2)
    assert seen == {used}


def test_profilers_write_traces(tmp_path):
    trainer = simple_trainer()
    first, second = (lambda trainer: trainer.iter == 0), (lambda trainer: trainer.iter == 1)
    profilers = [hooks.TorchProfiler(first, tmp_path), hooks.AutogradProfiler(second, tmp_path)]
    trainer.register_hooks([*profilers, hooks.TorchMemoryStats()])
    trainer.train(0, 3)
    assert ["aten::linear" in path.read_text() for path in tmp_path.rglob("*.json")] == [True, True]


SCRIPT = """
import itertools
import json, sys, torch
from LIBRARY.config import get_cfg
from LIBRARY.engine import DefaultTrainer

class Model(torch.nn.Linear):
    def forward(self, x):
        y = super().forward(x)
        return {"loss_a": y.square().mean(), "loss_b": y.abs().mean()}

class Trainer(DefaultTrainer):
    build_model = classmethod(lambda cls, cfg: (torch.manual_seed(0), Model(2, 1))[1])
    build_train_loader = classmethod(lambda cls, cfg: [torch.ones(3, 2)] * 40)
    test = classmethod(lambda cls, cfg, model: {"fit": {"bias": model.bias.item()}})
    build_writers = lambda self: []

cfg = get_cfg()
cfg.OUTPUT_DIR, cfg.TEST.EVAL_PERIOD = folder, 2
cfg.SOLVER.update(MAX_ITER=16, STEPS=(12,), WARMUP_ITERS=4, CHECKPOINT_PERIOD=6, REFERENCE_WORLD_SIZE=2)
cfg.SOLVER.update(BASE_LR=0.01, MOMENTUM=0.0)
trainer = Trainer(cfg)
trainer.resume_or_load()
trainer.train()
record = {name: history.values() for name, history in trainer.storage.histories().items()}
"""


def test_it_trains_as_detectron2_does_and_resumes_its_checkpoints(detectron2_python, tmp_path):
    def ours(folder):
        exec(SCRIPT.replace("LIBRARY", "toolkit"), names := {"folder": str(folder)})
        return names["record"]

    script = f"folder = {str(tmp_path / 'theirs')!r}\n{SCRIPT.replace('LIBRARY', 'detectron2')}"
    script += "open('record.json', 'w').write(json.dumps(record))"
    (tmp_path / "theirs").mkdir()
    subprocess.run([detectron2_python, "-c", script], cwd=tmp_path, check=True, capture_output=True)
    theirs, fresh = json.loads((tmp_path / "record.json").read_text()), ours(tmp_path / "ours")
    files = [{path.name for path in (tmp_path / name).iterdir()} for name in ("theirs", "ours")]
    assert files[0] == files[1]
    (tmp_path / "theirs/last_checkpoint").write_text("model_0000011.pth")
    resumed = ours(tmp_path / "theirs")
    assert fresh.keys() == theirs.keys()
    assert [when for _, when in fresh["time"]] == [when for _, when in theirs["time"]]
    for name in theirs.keys() - {"time", "data_time"}:
        assert fresh[name] == [pytest.approx(tuple(row), abs=1e-6) for row in theirs[name]]
        assert resumed[name] == [pytest.approx(tuple(row), abs=1e-6) for row in theirs[name] if row[1] > 11]
