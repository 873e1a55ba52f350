"""An order for images that are fetched with their neighbours: runs at random, then mixed within a window.

It is a part of the stored format: with another rule, a resumed run would get other batches.
"""

import numpy as np
import torch

RUNS_IN_WINDOW = 64
LONGEST_WINDOW = 4096


def shuffled_by_runs(
    indices: torch.Tensor, runs: np.ndarray, ranks: int, generator: torch.Generator
) -> torch.Tensor:
    """`indices` in a random order in which each run is soon over, and falls to one of the ranks' turns.

    Args:
        runs: a number from 0 for each index of the dataset. Those of a run have the same.
    """
    run = runs[indices.numpy()].astype(np.int64)
    # The second copy of an index lies in a second copy of its run, and so far from the first.
    by_index = np.argsort(indices.numpy(), kind="stable")
    ordered = indices.numpy()[by_index]
    run[by_index] += (np.arange(len(run)) - ordered.searchsorted(ordered)) * (runs.max() + 1)
    _, run, lengths = np.unique(run, return_inverse=True, return_counts=True)
    window = min(RUNS_IN_WINDOW * lengths[run].mean(), LONGEST_WINDOW)
    if len(indices) <= window:
        return indices[torch.randperm(len(indices), generator=generator, device="cpu")]

    turn_of_run = torch.randperm(len(lengths), generator=generator, device="cpu")
    stream = indices[turn_of_run[torch.from_numpy(run)].argsort(stable=True)]
    result = torch.empty_like(stream)
    for rank, share in enumerate(stream.split([len(stream[rank::ranks]) for rank in range(ranks)])):
        delays = window * torch.rand(len(share), dtype=torch.float64, generator=generator, device="cpu")
        result[rank::ranks] = share[(torch.arange(len(share), device="cpu") + delays).argsort(stable=True)]
    return result
