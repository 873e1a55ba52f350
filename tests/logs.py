"""Undo what `setup_logger` does, so that later tests' logs reach pytest."""

import logging

import pytest


@pytest.fixture
def own_loggers(monkeypatch):
    loggers = [logging.getLogger(name) for name in ("toolkit", "fvcore")]
    for logger in loggers:
        monkeypatch.setattr(logger, "handlers", [])
        monkeypatch.setattr(logger, "propagate", True)
    yield
    for logger in loggers:
        for handler in logger.handlers:
            handler.close()
        logger.setLevel(logging.NOTSET)
