"""Training beside GPUs that are only pretended: each is a generator, and the tensors stay on the CPU."""

from contextlib import contextmanager

import pytest
import torch

from tests.engine.support import NoisyData, Regressor, make_runner, weights
from tests.engine.trainers.test_train_loop import Scalars, Trainer, config, run, scripted_gradients
from toolkit.engine import train_loop
from toolkit.engine.validation import validation_losses

pytestmark = pytest.mark.usefixtures("own_loggers")
SECOND = torch.device("cuda", 1)


class TwoGPUs:
    """The functions of `torch.cuda` that concern the current GPU and its generator."""

    def __init__(self):
        self.current, self.generators = 0, [torch.Generator(), torch.Generator()]

    def current_device(self):
        return self.current

    @contextmanager
    def device(self, device):
        before, self.current = self.current, device.index
        try:
            yield
        finally:
            self.current = before

    def get_rng_state(self, index=None):
        return self.generators[self.current if index is None else index].get_state()

    def set_rng_state(self, state, index=None):
        self.generators[self.current if index is None else index].set_state(state)

    def manual_seed(self, seed):
        self.generators[self.current].manual_seed(seed)

    def manual_seed_all(self, seed):
        for generator in self.generators:
            generator.manual_seed(seed)

    def with_noise(self, model):
        """`model`, which now draws from the second GPU in training and in evaluation."""

        def noisy(module, inputs, output):
            return output + torch.rand((), generator=self.generators[1])

        model.net.register_forward_hook(noisy)
        return model


@pytest.fixture
def gpus(monkeypatch):
    pretended = TwoGPUs()
    for name in vars(TwoGPUs).keys() & set(torch.cuda.__all__):
        monkeypatch.setattr(torch.cuda, name, getattr(pretended, name))
    answers = {"is_available": True, "is_initialized": True, "is_current_stream_capturing": False}
    for name, answer in (answers | {"max_memory_allocated": 0, "synchronize": None}).items():
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: None)
    return pretended


def test_a_default_trainer_on_the_second_gpu_resumes_exactly(gpus, monkeypatch, tmp_path):
    monkeypatch.setattr(train_loop, "device_of", lambda model: SECOND, raising=False)
    monkeypatch.setattr(Trainer, "build_model", staticmethod(lambda cfg: gpus.with_noise(Scalars())))
    unbroken = run(Trainer, config(tmp_path / "a"), 1)
    run(Trainer, config(tmp_path / "b"), 1, stop=8)
    assert run(Trainer, config(tmp_path / "b"), 50) == (6, *unbroken[1:])
    assert gpus.current == 0


def test_a_runner_resumes_exactly_after_another_gpu_has_become_the_current_one(gpus, tmp_path):
    def trained(name, steps=None):
        model = {"type": lambda: gpus.with_noise(Regressor())}
        runner = make_runner(tmp_path / name, model=model, resume=True, checkpointer={"period": 7})
        runner.device = SECOND
        runner.train(steps)
        before = gpus.get_rng_state(1)
        runner.test()
        assert torch.equal(gpus.get_rng_state(1), before)
        return weights(runner.model)

    trained("broken", 9)
    assert trained("broken") == trained("unbroken")


def test_training_on_the_cpu_stays_exact_beside_a_gpu(gpus):
    """`default_setup` asks the GPUs for their names, which initialises CUDA."""
    assert torch.equal(*scripted_gradients())


def test_validation_losses_repeat_and_leave_every_gpus_generator_alone(gpus):
    model, batches, gpus.current = gpus.with_noise(Regressor()), [[NoisyData()[0], NoisyData()[1]]], 1
    losses = []
    for seed in (1, 2):
        gpus.manual_seed_all(seed)
        losses.append(validation_losses(model, batches))
        assert [generator.initial_seed() for generator in gpus.generators] == [seed, seed]
    assert losses[0] == losses[1]
