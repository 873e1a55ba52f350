"""Time one reader on a ground truth and, if given, results: `READER FIELDS GROUND_TRUTH [RESULTS]`."""

import contextlib
import importlib
import io
import json
import sys
import time


def main(reader: str, fields: str, truth: str, results: str = "") -> None:
    module = importlib.import_module("toolkit.annotations.coco" if reader == "toolkit" else reader)
    start = time.perf_counter()
    if reader == "toolkit":
        table = module.read_coco(truth, fields=fields.split())
        kept = results and module.read_coco_results(results, table, fields=fields.split())
    else:
        with contextlib.redirect_stdout(io.StringIO()):
            table = module.COCO(truth)
            kept = results and table.loadRes(results)
    print(json.dumps({"seconds": time.perf_counter() - start}))
    del kept  # only now, so that freeing it is not timed


if __name__ == "__main__":
    main(*sys.argv[1:])
