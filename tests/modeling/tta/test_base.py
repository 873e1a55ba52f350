from collections import namedtuple

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from toolkit.config import DATASETS, MODELS, TRANSFORMS
from toolkit.data import pseudo_collate
from toolkit.engine import Hook, Runner
from toolkit.modeling import BaseDataPreprocessor, BaseModel, BaseTTAModel


class Echo(BaseModel):
    def forward(self, inputs, data_samples, mode="tensor"):
        assert mode == "predict"
        return data_samples


class Summing(BaseTTAModel):
    def merge_preds(self, data_samples_list):
        self.given = data_samples_list
        return [sum(views) for views in data_samples_list]


class Doubling(BaseDataPreprocessor):
    def forward(self, data, training=False):
        return {key: [2 * value for value in values] for key, values in data.items()}


class OneView:
    def __call__(self, sample):
        return {key: [value] for key, value in sample.items()}


class Numbers(torch.utils.data.Dataset):
    def __init__(self, pipeline):
        self.pipeline = TRANSFORMS.build(pipeline)

    def __len__(self):
        return 5

    def __getitem__(self, index):
        return self.pipeline({"inputs": torch.zeros(2), "data_samples": torch.tensor(index)})


@pytest.fixture(autouse=True)
def registered():
    entries = [
        (MODELS, Echo),
        (MODELS, Summing),
        (MODELS, Doubling),
        (TRANSFORMS, OneView),
        (DATASETS, Numbers),
    ]
    for registry, entry in entries:
        registry.register_module(module=entry, force=True)
    yield
    for registry, entry in entries:
        del registry.module_dict[entry.__name__]


@pytest.mark.parametrize("sample", [{"inputs": [1, 2], "data_samples": [3, 4]}, ([1, 2], [3, 4])])
def test_views_are_split_and_merged_by_sample(sample):
    model = Summing(Echo())
    for batch in DataLoader([sample] * 4, batch_size=2, collate_fn=pseudo_collate):
        assert model.test_step(batch) == [7, 7]
        assert model.given == [(3, 4), (3, 4)]


def test_the_module_is_kept_or_built():
    inner, cfg = Echo(), {"type": "Echo"}
    assert Summing(inner).module is inner
    for module in (cfg, Echo()):
        model = Summing(module, data_preprocessor={"type": "Doubling"})
        assert isinstance(model.module, Echo)
        assert model.test_step({"inputs": [[0]], "data_samples": [[4]]}) == [8]
    assert cfg == {"type": "Echo"}


def test_from_a_nested_config_on_the_runner():
    class Keep(Hook):
        def after_test_iter(self, runner, batch_idx, data_batch=None, outputs=None):
            predictions.append(torch.stack(outputs).tolist())

    predictions = []
    loader = {
        "dataset": {"type": "Numbers", "pipeline": {"type": "OneView"}},
        "batch_size": 3,
        "num_workers": 0,
    }
    loader["sampler"] = {"type": "DefaultSampler", "shuffle": False}
    model = {"type": "Summing", "module": {"type": "Echo"}}
    Runner.from_cfg({"model": model, "test_dataloader": loader, "hooks": [Keep()]}).test()
    assert predictions == [[0, 1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (TypeError, lambda: Summing("Echo")),
        (TypeError, lambda: Summing(nn.Identity())),
        (TypeError, lambda: BaseTTAModel(Echo())),
        (TypeError, lambda: Summing(Echo()).test_step(torch.ones(2, 2))),
        (ValueError, lambda: Summing(Echo()).test_step({})),
        (ValueError, lambda: Summing(Echo()).test_step([[], []])),
        (ValueError, lambda: Summing(Echo()).test_step([[[1]], [[1], [2]]])),
        (ValueError, lambda: Summing(Echo()).test_step([[[1], [1]], [[1], [2, 3]]])),
        (NotImplementedError, lambda: Summing(Echo())(1)),
    ],
)
def test_bad_input(error, call):
    with pytest.raises(error):
        call()


def test_a_batch_follows_the_model_to_its_device_in_its_structure():
    pair = namedtuple("pair", "a b")
    batch = {"inputs": None, "data_samples": [pair(torch.ones(1), "text"), ({"deep": torch.ones(1)},)]}
    moved = Echo().to("meta").test_step(batch)
    assert (moved[0].a.is_meta, moved[0].b, moved[1][0]["deep"].is_meta) == (True, "text", True)
    assert (type(moved), type(moved[1])) == (list, tuple)
    assert batch["data_samples"][1][0]["deep"].is_cpu
