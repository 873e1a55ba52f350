import json
import logging

import numpy as np
import pytest
import torch

from toolkit.utils import events


def test_storages_nest():
    with pytest.raises(RuntimeError, match="no event storage"):
        events.get_event_storage()
    with events.EventStorage() as outer:
        with events.EventStorage(5) as inner:
            assert (events.get_event_storage(), inner.iteration) == (inner, 5)
        assert events.get_event_storage() is outer
    assert not events.has_event_storage()


def test_smoothing_covers_a_window_of_iterations():
    storage = events.EventStorage()
    for value in (100, 1, 7, 2, 4):
        storage.put_scalar("noisy", value)
        with storage.name_scope("plan"):
            storage.put_scalars(rate=value, smoothing_hint=False)
        if storage.iter % 4 == 0:
            storage.put_scalar("rare", value)
        storage.step()
    assert storage.latest_with_smoothing_hint(4) == {"noisy": (3, 4), "plan/rate": (4, 4), "rare": (4, 4)}
    assert (storage.count_samples("noisy", 4), storage.count_samples("rare", 4)) == (4, 1)
    assert storage.history("noisy").global_avg() == pytest.approx(22.8)
    with pytest.raises(KeyError, match="noisy"):
        storage.history("nosy")
    with pytest.raises(ValueError, match="smoothing_hint"):
        storage.put_scalar("noisy", 1, smoothing_hint=False)


def test_json_lines_hold_each_value_once(tmp_path):
    writer = events.JSONWriter(tmp_path / "new/metrics.json", window_size=1)
    with events.EventStorage() as storage:
        storage.put_scalar("loss", 1)
        writer.write()
        storage.put_scalar("AP", 2)
        storage.step()
        storage.put_scalar("loss", 3)
        writer.write()
        writer.write()
    writer.close()
    lines = [json.loads(line) for line in (tmp_path / "new/metrics.json").read_text().splitlines()]
    assert lines == [{"iteration": 0, "loss": 1}, {"iteration": 0, "AP": 2}, {"iteration": 1, "loss": 3}]


def test_the_printer_and_the_bar(caplog, capsys):
    printer, bar = events.CommonMetricPrinter(10, window_size=1), events.ProgressBar(10, 4, window_size=1)
    printer.logger = logging.getLogger("test_events")
    with caplog.at_level(logging.INFO), events.EventStorage(4) as storage:
        for loss in (2, 1.5):
            storage.put_scalars(total_loss=loss, lr=0.1, other=1)
            printer.write()
            bar.write()
            storage.step()
    bar.close()
    assert caplog.messages[0].startswith("iter: 4  total_loss: 2  lr: 0.1")
    assert caplog.messages[1].startswith("iter: 5  eta: 0:00:0")
    shown = capsys.readouterr().err
    assert "6/10" in shown
    assert "total_loss=1.5" in shown


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64, torch.int64])
@pytest.mark.parametrize("values", [[[-3, 0, 0], [2, 9, 17]], [4, 4]])
def test_a_histogram_is_numpys(values, dtype):
    storage = events.EventStorage()
    storage.put_histogram("weights", torch.tensor(values, dtype=dtype), bins=7)
    [found], (counts, edges) = storage._histograms, np.histogram(values, 7)
    assert found["bucket_counts"] == counts.tolist()
    assert found["bucket_limits"] == pytest.approx(edges[1:])
    assert (found["min"], found["sum"], found["sum_squares"]) == (
        np.min(values),
        np.sum(values),
        np.square(values).sum(),
    )
