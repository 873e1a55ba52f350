"""One script runs under both libraries. Their styles differ, so it reports where the ink is."""

import sys

import numpy as np

from tests.processes import printed_json

SCRIPT = """
import importlib, inspect, json, sys
import numpy as np

module = importlib.import_module(sys.argv[1] + ".utils.visualizer")
y, x = np.mgrid[:200, :260]
ring = (np.hypot(x - 120, y - 90) < 60) & (np.hypot(x - 110, y - 90) > 25)
triangle = np.array([[30.0, 20], [220, 70], [90, 180]])
calls = [
    lambda v: v.draw_box([30, 40, 200, 150], edge_color="w"),
    lambda v: v.draw_rotated_box_with_label([130, 100, 150, 50, 25], edge_color="w"),
    lambda v: v.draw_polygon(triangle, "w", alpha=0.7),
    lambda v: v.draw_binary_mask(ring, "w", alpha=0.7),
    lambda v: v.draw_circle((70, 120), "w", radius=30),
    lambda v: v.draw_line([20, 120, 240], [30, 170, 60], "w"),
    lambda v: v.draw_and_connect_keypoints(np.array([[50, 50, 1], [200, 150, 0.9], [20, 180, 0.01]])),
]
ink = []
for call in calls:
    for scale in (1, 1.7):
        image = call(module.Visualizer(np.zeros((200, 260, 3)), scale=scale)).get_image()
        points = np.argwhere(image.max(2) > 60) / scale
        slant = np.sign(round(np.corrcoef(points.T)[0, 1], 1))
        ink.append([*image.shape, *points.min(0), *points.max(0), slant])
masks = [module.GenericMask(given, 200, 260) for given in (ring.astype("uint8"), [triangle.ravel()])]
methods = {
    f"{owner}.{name}": list(inspect.signature(method).parameters)
    for owner in ("Visualizer", "VisImage", "GenericMask")
    for name, method in inspect.getmembers(getattr(module, owner), inspect.isfunction)
    if not name.startswith("_") or name == "__init__"
}
shapes = [[int(m.area()), *m.bbox().tolist(), bool(m.has_holes), len(m.polygons)] for m in masks]
print(json.dumps({"ink": ink, "masks": shapes, "methods": methods}))
"""


def test_same_methods_and_same_geometry(detectron2_python):
    ours, theirs = (
        printed_json(python, "-c", SCRIPT, library)
        for python, library in ((sys.executable, "toolkit"), (detectron2_python, "detectron2"))
    )
    for name, parameters in theirs["methods"].items():
        assert ours["methods"][name][: len(parameters)] == parameters, name
    # Detectron2's box around a bitmask leaves out its first row and column.
    theirs["masks"][0][1:3] = [61, 31]
    assert ours["masks"] == theirs["masks"]
    found, expected = np.array(ours["ink"]), np.array(theirs["ink"])
    np.testing.assert_array_equal(found[:, [0, 1, 2, 7]], expected[:, [0, 1, 2, 7]])
    np.testing.assert_allclose(found, expected, atol=3)
