import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as mask_api

from toolkit.cli import main
from toolkit.evaluation import evaluate_coco
from toolkit.utils.errors import InputError
from toolkit.visualization import write_report
from toolkit.visualization.report import figures

NAMES = [
    "</script><script>window.broken = 1</script>",
    '"><img src=x onerror="window.broken = 1">',
    "{{ 7 * 7 }} &amp; 猫 <!--",
    "never labelled",
]
FILE_NAME = "a'\"<b>&é.png"
CHROMIUM_FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


def record(image, category, box, **more):
    x, y, w, h = box
    return {
        "image_id": image,
        "category_id": category,
        "bbox": box,
        "segmentation": [[x, y, x + w, y, x + w, y + h, x, y + h]],
        "keypoints": [x + w / 2, y + h / 2, 2] * 17,
        **more,
    }


TRUTH = {
    "images": [
        {"id": 1, "file_name": "perfect.png", "height": 150, "width": 200},
        {"id": 2, "file_name": FILE_NAME, "height": 150, "width": 200},
        {"id": 3, "file_name": "absent.png", "height": 150, "width": 200},
    ],
    "categories": [{"id": i, "name": name} for i, name in enumerate(NAMES, 1)],
    "annotations": [
        record(1, 1, [10, 10, 50, 50]),
        record(2, 1, [10, 10, 50, 50]),
        record(2, 2, [100, 20, 40, 60]),
        record(2, 1, [0, 100, 60, 50], iscrowd=1),
        record(3, 3, [10, 10, 50, 50]),
    ],
}
FOUND = [
    record(1, 1, [10, 10, 50, 50], score=0.9),
    record(2, 1, [10, 10, 50, 50], score=0.8),
    record(2, 3, [100, 20, 40, 60], score=0.85),
    record(2, 4, [150, 100, 30, 30], score=0.1),
]


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with api.sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS.split())
        yield launched
        launched.close()


@pytest.fixture
def open_report(browser, tmp_path):
    """Write a report and open it. The page may raise no error and ask for no other file."""
    page, complaints, path = browser.new_page(), [], tmp_path / "report.html"
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("request", lambda request: request.url == path.as_uri() or complaints.append(request.url))

    def visit(truth, found, **options):
        page.goto(write_report(truth, found, path, **options).as_uri())
        return page

    yield visit
    page.close()
    assert not complaints


def texts(page, selector):
    return [text.strip() for text in page.locator(selector).all_text_contents()]


def test_the_page_shows_the_evaluation_and_names_stay_text(open_report, tmp_path, caplog):
    Image.new("RGB", (200, 150), "navy").save(tmp_path / FILE_NAME)
    page = open_report(TRUTH, FOUND, images=tmp_path, title=NAMES[0])
    assert page.evaluate("window.broken") is None and page.locator("img").count() == 0
    assert texts(page, "h1") == [NAMES[0]] and page.title().startswith(NAMES[0])
    assert texts(page, "[data-name=AP] b") == ["33.3"]
    assert texts(page, "#classes tbody td:first-child") == NAMES
    assert texts(page, "#confusion tbody td") == [NAMES[1], NAMES[2], "1"]
    assert f"{NAMES[0]}, predicted as {NAMES[0]}: 2 (100%)" in texts(page, "#confusion title")
    assert texts(page, "#errors [data-name=Cls] td:last-child") == ["1"]

    assert texts(page, "figcaption b") == [FILE_NAME, "absent.png"]
    worst, absent = page.locator("figure").all()
    assert "1 hit, 1 false alarm, 1 miss." in worst.text_content()
    assert [worst.locator(f"g.{kind}").count() for kind in ("hit", "alarm", "miss", "ignored")] == [1] * 4
    assert texts(worst, ".alarm title") == [f"False alarm: {NAMES[2]} 0.85 (wrong class)"]
    photo, miss = (
        worst.locator(s).evaluate("e => { b = e.getBBox(); return [b.x, b.y, b.width, b.height] }")
        for s in ("image", "g.miss")
    )
    np.testing.assert_allclose(np.divide(miss, photo[2] / 200), [100, 20, 40, 60], atol=0.1)
    assert "The file is missing." in absent.text_content() and "absent.png" in caplog.text
    page.uncheck("[name=miss]")
    assert not worst.locator("g.miss").is_visible() and worst.locator("g.hit").is_visible()


def test_the_class_table_sorts_filters_and_chooses_the_curve(open_report):
    page = open_report(TRUTH, FOUND)
    column = "#classes tbody td:nth-child(2)"
    page.click("#classes th:nth-child(2)")
    assert texts(page, column) == ["100.0", "0.0", "0.0", "\N{EN DASH}"]
    page.click("#classes th:nth-child(2)")
    assert texts(page, column) == ["0.0", "0.0", "100.0", "\N{EN DASH}"]
    assert "precision is 33.3%" in texts(page, "#reading")[0]
    page.fill("#filter", "SCRIPT")
    page.click("#classes tbody tr:visible", strict=True)
    assert texts(page, "#reading") == ["At recall 50%, precision is 100.0%, keeping scores from 0.9."]


def test_comparison(open_report):
    perfect = [{**item, "score": 1.0} for item in TRUTH["annotations"]]
    page = open_report(TRUTH, FOUND, compare=perfect, score_threshold=0)
    assert "-66.67" in texts(page, "#comparison b") and texts(page, "[data-name=AP] .worse") == ["-66.7"]
    assert page.locator("polyline.other").count() == 2 and page.locator("g.alarm").count() == 2


@pytest.mark.parametrize("kind", ["segm", "keypoints", "rotated"])
def test_what_was_compared_is_what_is_drawn(open_report, kind):
    found = FOUND
    if kind == "segm":
        masks = (mask_api.frPyObjects(item["segmentation"], 150, 200)[0] for item in FOUND)
        found = [{**item, "segmentation": mask} for item, mask in zip(FOUND, masks, strict=True)]
    if kind == "rotated":
        found = [{"image_id": 2, "category_id": 3, "score": 1, "bbox": [120, 50, 60, 40, 90]}]
    page = open_report(TRUTH, found, iou_type=kind)
    path = page.locator(f"g.alarm .{ {'segm': 'mask', 'keypoints': 'joints', 'rotated': 'box'}[kind] }")
    drawn = path.evaluate("e => { b = e.getBBox(); return [b.x, b.y, b.width, b.height] }")
    np.testing.assert_allclose(
        np.divide(drawn, 3), [120, 50, 0, 0] if kind == "keypoints" else [100, 20, 40, 60], atol=0.1
    )


def test_without_predictions_or_image_sizes(open_report):
    page = open_report({**TRUTH, "images": [{"id": i} for i in (1, 2, 3)]}, [])
    assert texts(page, "[data-name=AP] b") == ["0.0"] and page.locator("g.miss").count() == 4
    assert texts(page, "figcaption b")[0] == "image 2"


def test_real_predictions(open_report, real_datasets, real_sample):
    truth = real_datasets / "coco/annotations/instances_val2017_100.json"
    page = open_report(truth, real_sample("predictions/detr_r50_val2017_100_bbox.json"))
    assert texts(page, "[data-name=AP] b") == ["44.0"] and page.locator("figure image").count() == 24


def many_classes(count):
    rng = np.random.default_rng(0)
    truth = {
        "images": [{"id": i} for i in range(400)],
        "categories": [{"id": k, "name": f"class {k}"} for k in range(count)],
        "annotations": [record(i, int(rng.integers(count)), [0, 0, 20, 20]) for i in range(400)],
    }
    found = [
        record(
            item["image_id"],
            item["category_id"] // int(rng.integers(1, 3)),
            [rng.uniform(0, 9), 0, 20, 20],
            score=rng.random(),
        )
        for item in truth["annotations"] * 2
    ]
    return evaluate_coco(truth, found)


def test_curves_are_those_behind_ap():
    result = many_classes(5)
    curves = figures.curves(result, None)
    for name, index in (("loose", 0), ("strict", 5)):
        expected = result.precision[index, :, :, 0, -1] * 1000
        np.testing.assert_allclose([curves[str(k)][name] for k in range(5)], expected.T, atol=0.51)
        np.testing.assert_allclose(curves["all"][name], expected.mean(1), atol=0.51)


def test_a_large_matrix_merges_rare_classes_and_keeps_every_count():
    result = many_classes(300)
    matrix = figures.confusion(result, 0.3)
    assert len(matrix["names"]) == 92 and matrix["names"][-2].endswith("other classes")
    assert sum(cell[2] for cell in matrix["cells"]) == result.confusion_matrix(0.3).sum()


def test_the_command_needs_no_torch_and_spares_its_inputs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    odd = {**TRUTH, "categories": [*TRUTH["categories"][:3], {"id": 4, "name": "\ud800"}]}
    Path("truth.json").write_text(json.dumps(odd))
    Path("found.json").write_text(json.dumps(FOUND))
    assert main(["report", "truth.json", "found.json", "-o", "found.json"]) == 1
    assert ".html" in capsys.readouterr().err and json.loads(Path("found.json").read_text()) == FOUND
    monkeypatch.undo()

    script = (
        "import sys; from toolkit.cli import main; sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    )
    truth, found, output = (tmp_path / name for name in ("truth.json", "found.json", "new/out.html"))
    subprocess.run(
        [sys.executable, "-c", script, "report", truth, found, "--compare", found, "-o", output], check=True
    )
    assert "do not tell the two apart" in output.read_text("utf-8")


@pytest.mark.parametrize(
    ("truth", "options", "message"),
    [
        (TRUTH, {"images": "no such folder"}, "no such folder"),
        (TRUTH, {"score_threshold": float("nan")}, "finite"),
        ({**TRUTH, "annotations": []}, {}, "no objects"),
    ],
)
def test_bad_input_writes_nothing(tmp_path, truth, options, message):
    with pytest.raises(InputError, match=message):
        write_report(truth, FOUND, tmp_path / "report.html", **options)
    assert not list(tmp_path.iterdir())
