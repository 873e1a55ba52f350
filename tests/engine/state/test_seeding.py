import numpy as np
import torch

from tests.engine.support import Regressor, make_runner
from toolkit.engine.state.batches import Batches


def words():
    """What each generator draws next. With equal seeds, NumPy's and torch's numbers are the same."""
    return set(np.random.randint(2**16, size=8).tolist()), set(torch.randint(2**16, (8,)).tolist())


def test_the_seed_gives_numpy_and_torch_unrelated_streams():
    drawn = []

    def model():
        drawn.append(words())
        return Regressor()

    class Drawing:
        def __iter__(self):
            yield words()

    np.random.seed(3)
    torch.manual_seed(3)
    assert set.intersection(*words())
    make_runner(model={"type": model}, max_iter=1).train()
    drawn.append(next(Batches(Drawing(), 3)))
    assert [set.intersection(*pair) for pair in drawn] == [set(), set()]


def test_a_loader_without_a_state_resumes_a_checkpoint_of_0_1_0():
    class Shuffled:
        def __iter__(self):
            return iter(np.random.permutation(4).tolist())

    first, second = Batches(Shuffled(), 0), Batches(Shuffled(), 0)
    first.load_state_dict({"position": (7, 0, 1), "generators": [], "loader": None})
    second.load_state_dict(first.state_dict())
    for batches in (first, second):
        assert [next(batches) for _ in range(7)] == [3, 2, 0, 3, 2, 0, 1]
