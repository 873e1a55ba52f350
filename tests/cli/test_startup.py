import gc
import sys

import pytest

from toolkit.cli import startup


@pytest.mark.parametrize(
    ("had_torch", "has_torch", "is_tuned"), [(False, True, True), (True, True, False), (False, False, False)]
)
def test_only_a_command_that_imports_torch_tunes_the_allocator(monkeypatch, had_torch, has_torch, is_tuned):
    calls, modules = [], {"torch": sys} if had_torch else {}
    monkeypatch.setattr(startup, "sys", type("Sys", (), {"modules": modules}))
    monkeypatch.setattr(startup, "keep_freed_memory", lambda: calls.append(True))
    monkeypatch.setattr(gc, "freeze", lambda: None)
    with startup.lasting_imports():
        modules.update({"torch": sys} if has_torch else {})
    assert bool(calls) == is_tuned
