"""Files in the format of torch before 1.6, which torch still writes on request."""

import argparse
from collections import Counter

import numpy as np
import pytest
import torch

from toolkit.checkpoint.files import read_checkpoint
from toolkit.utils.errors import InputError


def saved(tmp_path, contents):
    torch.save(contents, tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    return str(tmp_path / "old.pth")


def test_every_type_and_layout_of_tensor_comes_back(tmp_path):
    grid = torch.randn(6, 8, generator=torch.Generator().manual_seed(0)) * 9
    types = ["double", "float", "half", "bfloat16", "long", "int", "short", "int8", "uint8", "bool"]
    types += ["cfloat", "cdouble"]
    model = torch.nn.BatchNorm1d(3).state_dict()
    model.update({name: grid.abs().to(getattr(torch, name)) for name in types})
    model.update(grid=grid, part=grid.T[2:, 1::2], empty=torch.ones(0, 4), one=torch.nn.Parameter(grid[0, 0]))
    others = {"milestones": Counter([3, 3]), "size": grid.shape, "best": np.float64(2), "seen": {1}}
    others |= {"device": grid.device, "dtype": grid.dtype, "name": "größe"}
    read = read_checkpoint(saved(tmp_path, {"model": model, **others}))
    weights = read.pop("model")
    torch.testing.assert_close(weights, model, rtol=0, atol=0)
    assert read == others and weights._metadata == model._metadata
    assert weights["part"].data_ptr() == weights["grid"][1, 2].data_ptr()


def test_objects_are_refused_until_they_are_allowed(tmp_path):
    path = saved(tmp_path, {"model": {"a": torch.ones(1)}, "args": argparse.Namespace(lr=1)})
    with pytest.raises(InputError, match=r"argparse\.Namespace.*add_safe_globals"):
        read_checkpoint(path)
    with torch.serialization.safe_globals([argparse.Namespace]):
        assert read_checkpoint(path)["args"].lr == 1


def test_a_file_that_is_cut_anywhere_is_refused(tmp_path):
    path = saved(tmp_path, {"a": torch.ones(5), "b": torch.arange(3)})
    whole = (tmp_path / "old.pth").read_bytes()
    for length in range(len(whole)):
        (tmp_path / "old.pth").write_bytes(whole[:length])
        with pytest.raises(InputError, match="not a complete checkpoint"):
            read_checkpoint(path)
