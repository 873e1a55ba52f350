import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from torch.utils.data import ConcatDataset, get_worker_info

from tests.data.loading.support import ResumableStream, Stream, endless_loader, records
from toolkit.data import DatasetFromList, Loader, MapDataset
from toolkit.data.loading.workers import WorkerError, _serve
from toolkit.data.samplers import TrainingSampler
from toolkit.utils.errors import InputError, ToolkitError


def failing_at_7(action, **options):
    def mapper(record):
        return action() if record["id"] == 7 else record

    return Loader(MapDataset(DatasetFromList(records()), mapper), None, 2, **options)


def workers():
    return [child for child in multiprocessing.active_children() if child.name.startswith("loader")]


@pytest.fixture(autouse=True)
def no_worker_is_left():
    before = set(workers())
    yield
    assert set(workers()) <= before


def test_a_worker_that_never_comes_out_of_the_fork_is_replaced(monkeypatch, tmp_path):
    def serve(parcel, number, *rest):
        if number == 1 and not (tmp_path / "hung").exists():
            (tmp_path / "hung").touch()
            signal.pause()
        _serve(parcel, number, *rest)

    monkeypatch.setattr("toolkit.data.loading.workers._serve", serve)
    loader = Loader(range(6), None, 2, num_workers=2, multiprocessing_context="fork", timeout=30)
    assert list(loader) == [[0, 1], [2, 3], [4, 5]] and (tmp_path / "hung").exists()
    loader.close()


@pytest.mark.parametrize("count", [0, 2])
def test_an_error_keeps_its_type_and_names_the_file(count):
    seen = []
    with pytest.raises(ZeroDivisionError, match=r"7\.jpg") as caught:
        seen.extend(failing_at_7(lambda: 1 / 0, num_workers=count))
    assert len(seen) == 3
    assert count == 0 or "in mapper" in str(caught.value.__cause__)


@pytest.mark.parametrize("count", [0, 1])
def test_awkward_errors_do_not_end_the_pass_quietly(count):
    for action in (lambda: next(iter(())), lambda: b"\xff".decode()):
        with pytest.raises(RuntimeError, match=r"(StopIteration|UnicodeDecodeError).*7\.jpg"):
            list(failing_at_7(action, num_workers=count))
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(Loader(range(3), num_workers=count, collate_fn=lambda _: next(iter(()))))


def outcomes(next_batch, count):
    seen = []
    for _ in range(count):
        try:
            seen.append(next_batch())
        except ZeroDivisionError:
            seen.append("error")
    return seen


def not_3(item):
    return item + 0 // (item - 3)


@pytest.mark.parametrize("count", [0, 2])
@pytest.mark.parametrize(
    ("dataset", "collate_fn", "rest"),
    [
        (MapDataset(range(7), not_3), None, [[4, 5], [6]]),
        (range(7), lambda batch: [*map(not_3, batch)], [[4, 5], [6]]),
        (MapDataset(Stream(range(7)), not_3), None, [[2, 4], [5, 6]]),
        (MapDataset(Stream(range(7)), int), lambda batch: [*map(not_3, batch)], [[4, 5], [6]]),
    ],
)
def test_the_pass_goes_on_after_an_error_that_was_caught(dataset, collate_fn, rest, count):
    batches = iter(Loader(dataset, None, 2, num_workers=count, collate_fn=collate_fn))
    assert outcomes(lambda: next(batches, None), 5) == [[0, 1], "error", *rest, None]


@pytest.mark.parametrize("count", [0, 1])
def test_a_new_iterator_goes_on_after_the_error_too(count):
    loader = Loader(MapDataset(range(7), not_3), TrainingSampler(7, shuffle=False), 2, num_workers=count)
    assert outcomes(lambda: next(iter(loader)), 3) == [[0, 1], "error", [4, 5]]
    stream = MapDataset(ResumableStream(records()[2:]), lambda record: not_3(record["id"]))
    loader = Loader(stream, None, 2, num_workers=count)
    assert outcomes(lambda: next(iter(loader)), 3) == ["error", [2, 4], [5, 6]]


def test_a_pass_that_cannot_go_on_does_not_seem_to_have_ended():
    batches = iter(Loader(MapDataset(range(4), os._exit), num_workers=1))
    with pytest.raises(WorkerError):
        next(batches)
    with pytest.raises(ToolkitError, match="cannot go on after WorkerError"):
        next(batches)


def test_a_sample_that_cannot_be_sent_is_an_error():
    with pytest.raises(TypeError, match="generator"):
        list(failing_at_7(lambda: (x for x in ()), num_workers=1))


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), r"SIGKILL while loading sample 7 .*7\.jpg.*memory"),
        (lambda: os._exit(3), r"status 3 while loading sample 7 .*7\.jpg"),
    ],
)
def test_a_worker_that_dies_is_reported_with_its_file(action, message):
    with pytest.raises(WorkerError, match=message):
        list(failing_at_7(action, num_workers=2))


def test_a_script_without_a_main_guard_is_told_to_add_one(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "from toolkit.data import Loader\nlist(Loader([1], num_workers=1, multiprocessing_context='spawn'))"
    )
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, script], env=env, capture_output=True, text=True)
    assert 'if __name__ == "__main__":' in done.stderr.splitlines()[-1]


def test_a_death_is_noticed_while_waiting_for_another_worker():
    def mapper(index):
        return time.sleep(600) if index == 0 else os._exit(1)

    with pytest.raises(WorkerError, match="status 1"):
        list(Loader(MapDataset(range(4), mapper), num_workers=2))


def test_timeout_names_the_file():
    # A spawned worker would take longer than that to start.
    stuck = MapDataset(records(), lambda _: time.sleep(600))
    with pytest.raises(WorkerError, match=r"no batch for 1 s while loading sample 7"):
        list(Loader(stuck, [7], num_workers=1, timeout=1, multiprocessing_context="fork"))


@pytest.mark.parametrize("count", [0, 1])
def test_a_test_loader_never_replaces_or_skips_a_sample(count):
    def mapper(record):
        return None if record["id"] == 7 else record

    nested = ConcatDataset([MapDataset(records(), mapper)])
    for dataset in (MapDataset(records(), mapper), nested, MapDataset(Stream(records()), mapper)):
        with pytest.raises(InputError, match=r"None for sample 7 \(file_name 7\.jpg\)"):
            list(Loader(dataset, num_workers=count, training=False))


def test_a_stream_that_is_all_rejected_ends_in_an_error():
    with pytest.raises(InputError, match="10000 samples in a row"):
        list(Loader(MapDataset(Stream(iter(int, 1)), lambda _: None), batch_size=500))


def test_an_error_in_a_stream_comes_after_the_batches_before_it():
    seen = []
    with pytest.raises(ZeroDivisionError):
        seen.extend(Loader(MapDataset(Stream(6 // i for i in (3, 2, 1, 0)), str), num_workers=1))
    assert seen == [["2"], ["3"], ["6"]]


def test_workers_end_with_their_iterator_unless_persistent():
    def pids(loader):
        return {pid for batch in loader for pid in batch}

    dataset = MapDataset(range(6), lambda _: os.getpid())
    plain, persistent = (
        Loader(dataset, num_workers=2),
        Loader(dataset, num_workers=2, persistent_workers=True),
    )
    assert pids(plain).isdisjoint(pids(plain))
    assert pids(persistent) == pids(persistent)
    del persistent
    batches = iter(plain)
    next(batches)
    plain.close()
    with pytest.raises(WorkerError, match="closed"):
        next(batches)


def test_worker_init_fn():
    def init(number):
        vars(get_worker_info().dataset).setdefault("seen", []).append((number, get_worker_info().num_workers))

    dataset = MapDataset(range(2), lambda _: get_worker_info().dataset.seen)
    loader = Loader(dataset, num_workers=2, worker_init_fn=init)
    assert list(loader) == [[[(0, 2)]], [[(1, 2)]]]


def train_until_stopped(connection):
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for number, _ in enumerate(endless_loader(num_workers=2)):
            if number == 5:
                connection.send([child.pid for child in workers()])
    except KeyboardInterrupt:
        connection.send([child.pid for child in workers()])


@pytest.mark.parametrize("how", ["Ctrl-C", "kill -9"])
def test_stopping_the_training_process_leaves_nothing_behind(how, capfd):
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    trainer = context.Process(target=train_until_stopped, args=(theirs,))
    trainer.start()
    children = [psutil.Process(pid) for pid in ours.recv()]
    assert len(children) == 2
    if Path("/proc").exists():
        # Memory without a name cannot outlive its processes.
        inherited = {each.path for each in psutil.Process().memory_maps()}
        paths = {each.path for child in children for each in child.memory_maps()} - inherited
        assert not [path for path in paths if path.startswith("/dev/shm")]
    if how == "Ctrl-C":
        os.killpg(trainer.pid, signal.SIGINT)
        assert ours.recv() == []
    else:
        trainer.kill()
    trainer.join()

    def running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    while any(map(running, children)):
        time.sleep(0.02)
    assert "Traceback" not in capfd.readouterr().err
