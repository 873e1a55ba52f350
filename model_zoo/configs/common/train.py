"""The runner's options, for the 1x schedule."""

train = {
    "output_dir": "./output",
    "init_checkpoint": "",
    "max_iter": 90_000,
    "device": None,  # a GPU if there is one
    "seed": None,
    "amp": {"enabled": False},
    "ddp": {"broadcast_buffers": False, "find_unused_parameters": False},
    "checkpointer": {"period": 5000, "max_to_keep": 100},
    "eval_period": 5000,
    "log_period": 20,
}
