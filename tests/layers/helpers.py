import pickle
import subprocess

import pytest
import torch

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
WILD = [float("nan"), float("inf"), -float("inf"), 1e30, -1e30]


def torchvision_ops():
    """The rest of the test skips without it, so a test asks for it last."""
    return pytest.importorskip("torchvision.ops")


def rotated_boxes(count, scene=200, largest=60, dtype=torch.float32):
    low, high = torch.tensor([[0, 0, 2, 2, -400], [scene, scene, largest, largest, 400]], dtype=dtype)
    return low + torch.rand(count, 5, dtype=dtype) * (high - low)


def upright_boxes(*args, **kwargs):
    centres, sides, _ = rotated_boxes(*args, **kwargs).split(2, 1)
    return torch.cat((centres - sides / 2, centres + sides / 2), 1)


def spoiled(rows, first=0):
    """A copy of the first row for each wild value in each column from `first` on."""
    out = rows[:1].repeat((rows.shape[1] - first) * len(WILD), 1)
    for i, row in enumerate(out):
        row[first + i // len(WILD)] = WILD[i % len(WILD)]
    return out


def strided(tensor):
    """The same values, with gaps between them and at an odd address."""
    return torch.stack((tensor, tensor), -1)[..., 1]


def with_gradients(function, *inputs):
    """The output, then the gradients of a fixed weighted sum of it, all on the CPU."""
    inputs = [x.detach().requires_grad_() for x in inputs]
    out = function(*inputs)
    weights = (torch.arange(out.numel()) * 7 % 13 - 5).view(out.shape).to(out) / 8
    return [x.detach().cpu() for x in (out, *torch.autograd.grad(out, inputs, weights))]


def assert_near(found, wanted, dtype=None):
    """Lists of tensors agree to a few roundings, in `dtype`, of the largest wanted value."""
    for ours, theirs in zip(found, wanted, strict=True):
        precision = {torch.float64: 1e-12, torch.float32: 3e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}
        limit = precision[dtype or ours.dtype] * max(theirs.abs().max().item(), 1e-3) if theirs.numel() else 0
        torch.testing.assert_close(ours.cpu().double(), theirs.cpu().double(), rtol=0, atol=limit)


def run_in(python, code, **arrays):
    """Evaluate `code` with `arrays` as tensors in another environment, and return its list `out`."""
    script = (
        "import pickle, sys, torch\n"
        "globals().update({k: torch.tensor(v) for k, v in pickle.load(sys.stdin.buffer).items()})\n"
        f"{code}\n"
        "pickle.dump([x.tolist() for x in out], sys.stdout.buffer)"
    )
    given = pickle.dumps({name: tensor.tolist() for name, tensor in arrays.items()})
    done = subprocess.run([python, "-I", "-c", script], input=given, stdout=subprocess.PIPE, check=True)
    return [torch.tensor(values) for values in pickle.loads(done.stdout)]
