import base64
import csv
import io
import json
import shutil
import subprocess
import sys
import tracemalloc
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

BOX = "e => { b = e.getBBox(); return [b.x, b.y, b.width, b.height] }"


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
    page, complaints, path = browser.new_page(has_touch=True), [], tmp_path / "report.html"
    page.set_default_timeout(20_000)
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("request", lambda request: request.url == path.as_uri() or complaints.append(request.url))

    def visit(truth, found, **options):
        page.goto("about:blank")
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
    assert texts(page, "#classes tbody th") == NAMES
    assert texts(page, "#pairs tbody td") == [NAMES[1], NAMES[2], "1"]
    assert texts(page, "#matrix thead th") == [*NAMES[:3], "background"]
    assert texts(page, "#matrix tbody td") == [cell.strip(".") for cell in "2.....1....1...."]
    assert texts(page, "#errors [data-name=Cls] td:last-child") == ["1"]

    assert texts(page, "#worst figcaption b") == [FILE_NAME, "absent.png"]
    worst, absent = page.locator("#worst figure").all()
    assert "1 hit, 1 false alarm, 1 miss." in worst.text_content()
    assert [worst.locator(f"g.{kind}").count() for kind in ("hit", "alarm", "miss", "ignored")] == [1] * 4
    assert texts(worst, ".alarm title") == [f"False alarm: {NAMES[2]} 0.85 (wrong class)"]
    photo, miss = (worst.locator(s).evaluate(BOX) for s in ("image", "g.miss"))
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
    page.select_option("[name=curve]", "mean")
    assert "average 33.3" in texts(page, "#reading")[0]
    page.fill("[name=least]", "2")
    assert texts(page, "#classes tbody tr:visible th") == NAMES[:1] and not texts(page, "#pairs td:visible")
    page.fill("[name=least]", "")
    page.fill("[name=filter]", "SCRIPT")
    page.click("#classes tbody tr:visible th button", strict=True)
    assert texts(page, "#reading") == [
        f"{NAMES[0]}: Keeping scores from 0.8 gives precision 100.0, recall 100.0 and F1 100.0, the best."
    ]


def test_comparison(open_report):
    perfect = [{**item, "score": 1.0} for item in TRUTH["annotations"]]
    page = open_report(TRUTH, FOUND, compare=perfect, score_threshold=0)
    assert "-66.67" in texts(page, "#comparison b") and texts(page, "[data-name=AP] .worse") == ["-66.7"]
    assert page.locator(".line.other").count() == 2 and page.locator("#worst g.alarm").count() == 2
    page.click("#comparison [data-topic]")
    assert texts(page, "#examples figure:visible b") == ["Lost", "Lost"]
    assert f"The other: {NAMES[1]} 1.0, IoU 1.00" in texts(page, "#examples figure:visible div")


@pytest.mark.parametrize("kind", ["segm", "keypoints", "rotated"])
def test_what_was_compared_is_what_is_drawn(open_report, kind):
    found = FOUND
    if kind == "segm":
        masks = (mask_api.frPyObjects(item["segmentation"], 150, 200)[0] for item in FOUND)
        found = [{**item, "segmentation": mask} for item, mask in zip(FOUND, masks, strict=True)]
    if kind == "rotated":
        found = [{"image_id": 2, "category_id": 3, "score": 1, "bbox": [120, 50, 60, 40, 90]}]
    page = open_report(TRUTH, found, iou_type=kind)
    path = page.locator(
        f"#worst g.alarm .{ {'segm': 'mask', 'keypoints': 'joints', 'rotated': 'box'}[kind] }"
    )
    drawn = path.evaluate(BOX)
    np.testing.assert_allclose(
        np.divide(drawn, 3), [120, 50, 0, 0] if kind == "keypoints" else [100, 20, 40, 60], atol=0.1
    )


def test_without_predictions_or_image_sizes(open_report):
    page = open_report({**TRUTH, "images": [{"id": i} for i in (1, 2, 3)]}, [])
    assert texts(page, "[data-name=AP] b") == ["0.0"] and page.locator("#worst g.miss").count() == 4
    assert texts(page, "#worst figcaption b")[0] == "image 2"


def test_real_predictions(open_report, real_datasets, real_sample):
    truth = real_datasets / "coco/annotations/instances_val2017_100.json"
    page = open_report(truth, real_sample("predictions/detr_r50_val2017_100_bbox.json"))
    assert texts(page, "[data-name=AP] b") == ["44.0"] and page.locator("#worst image").count() == 24
    found = json.loads(real_sample("predictions/detr_r50_val2017_100_bbox.json").read_text())
    result = evaluate_coco(truth, found)
    rows = page.locator("#classes tbody tr").evaluate_all(
        "rows => rows.map(row => [row.dataset.class, ...[...row.cells].slice(7, 11).map(c => c.textContent)])"
    )
    rows = [row for row in rows if row[-1] != "\N{EN DASH}"]
    ids = result.ground_truth.categories.ids
    least = {ids[int(row[0])]: float(row[-1]) for row in rows}
    applied = evaluate_coco(truth, [r for r in found if r["score"] >= least.get(r["category_id"], 2)])
    assert len(rows) > 70
    for k, *printed, _ in rows:
        curve = applied.pr_curve(int(k))
        assert [f"{100 * column[-1]:.1f}" for column in (curve.f1, curve.precision, curve.recall)] == printed


def shown(page):
    """What the controls say, and what the page shows for them."""
    return {
        "controls": page.locator("select, input").evaluate_all("all => all.map(e => [e.value, e.checked])"),
        "texts": texts(page, "#reading, #topic, #classes tbody th:visible, #examples figure:visible b"),
        "misses": page.locator("#worst g.miss:visible").count(),
    }


def test_topics_lead_to_crops(open_report, tmp_path):
    pixels = np.zeros((150, 200, 3), np.uint8)
    pixels[20:80, 100:140] = 255
    Image.fromarray(pixels).resize((400, 300)).save(tmp_path / FILE_NAME)
    page = open_report(TRUTH, FOUND, images=tmp_path)
    lines = [f"Predicted {NAMES[2]} 0.85, IoU 1.00", f"Labelled {NAMES[1]}"]
    for way in (
        "#errors [data-name=Cls]",
        "#pairs",
        "#matrix tr:nth-child(2)",
        "#classes [data-class='1']",
        "nav",
    ):
        page.click(f"{way} [data-topic]")
        assert texts(page, "#examples figure:visible div") == lines
        assert texts(page, "#examples figure:visible small bdi") == [FILE_NAME]
        page.go_back()
        assert page.locator("#examples figure:visible").count() == 2
    # The white patch lies under the object's outline, although the file is twice its recorded size.
    figure = page.locator("#examples figure").first
    photo, box = (figure.locator(s).evaluate(BOX) for s in ("image", "g.miss"))
    jpeg = base64.b64decode(figure.locator("image").get_attribute("href").partition(",")[2])
    crop = Image.open(io.BytesIO(jpeg)).convert("L")
    left, top, right, bottom = crop.point(lambda value: 255 * (value > 127)).getbbox()
    patch = np.multiply([left, top, right - left, bottom - top], photo[2] / crop.width)
    patch[:2] += photo[:2]
    assert crop.width < 400
    np.testing.assert_allclose(patch, box, atol=3)


def test_the_list_is_saved_whole_and_holds_no_formula(open_report, tmp_path):
    names = ['=HYPERLINK("x")', " +1,\n猫", "@a", "-b"]
    truth = {**TRUTH, "categories": [{"id": i, "name": name} for i, name in enumerate(names, 1)]}
    truth["images"] = [{**image, "file_name": f"={image['id']}.png"} for image in TRUTH["images"]]
    page = open_report(truth, FOUND, score_threshold=0, csv=tmp_path / "list.csv")
    with page.expect_download() as download:
        page.click("#save")
    assert Path(download.value.path()).read_bytes() == (tmp_path / "list.csv").read_bytes()
    with open(tmp_path / "list.csv", encoding="utf-8-sig", newline="") as file:
        keys = ("kind", "file_name", "predicted_class", "predicted_score", "object_class", "IoU")
        assert [[row[key] for key in keys] for row in csv.DictReader(file)] == [
            ["Wrong class", "'=2.png", "'@a", "0.85", "' +1,\n猫", "1.0"],
            ["Background", "'=2.png", "'-b", "0.1", "", ""],
            ["Missed", "'=3.png", "", "", "'@a", ""],
        ]


def test_the_keyboard_reaches_everything(open_report):
    page = open_report(TRUTH, FOUND)

    def tab_to(selector):
        for _ in range(60):
            page.keyboard.press("Tab")
            if page.evaluate("s => document.activeElement.matches(s)", selector):
                return
        pytest.fail(f"Tab does not reach {selector}")

    tab_to("[name=point]")
    page.keyboard.press("ArrowLeft")
    assert texts(page, "#reading") == [
        "Keeping scores from 0.9 gives precision 100.0, recall 25.0 and F1 40.0."
    ]
    tab_to("#classes thead button")
    page.keyboard.press("Enter")
    assert page.get_attribute("#classes thead th", "aria-sort") == "ascending"
    tab_to("#matrix")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    assert texts(page, "#topic") == [f"{NAMES[1]}, predicted as {NAMES[2]}: 1."]
    tab_to("#worst .picture")
    page.keyboard.press("Space")
    assert texts(page, "dialog[open] #caption b") == [FILE_NAME]
    page.keyboard.press("ArrowRight")
    assert texts(page, "dialog[open] #caption b") == ["absent.png"]
    page.keyboard.press("Escape")
    page.wait_for_selector("dialog", state="hidden")
    assert page.evaluate("document.activeElement.ariaLabel") == "Enlarge absent.png"


def test_touch_at_360_pixels(open_report):
    names = [f"a_very_long_name_of_a_class_that_differs_only_at_its_end_{i}" for i in range(4)]
    truth = {**TRUTH, "categories": [{"id": i, "name": name} for i, name in enumerate(names, 1)]}
    page = open_report(truth, FOUND, title=names[0], compare=FOUND[:1])
    page.set_viewport_size({"width": 360, "height": 640})
    page.tap("#plot", position={"x": 20, "y": 50})
    assert "from 0.9 gives" in texts(page, "#reading")[0]
    page.locator(".scroll").evaluate_all("all => all.forEach(e => e.scrollLeft = 300)")
    assert page.locator("#classes tbody th, #matrix th, #pairs td").evaluate_all(
        """all => all.every(e => e.scrollWidth <= e.clientWidth
            && parseInt(getComputedStyle(e).fontSize) >= 12
            && (!e.matches("tbody th") || e.getBoundingClientRect().left >= 0))"""
    )
    page.tap("#pairs button")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    small = page.locator("#examples figure:visible svg").bounding_box()["width"]
    page.tap("#examples figure:visible button")
    assert page.locator("#enlarged svg").bounding_box()["width"] > 1.9 * small
    page.tap("#closer")
    assert page.locator("#enlarged svg").bounding_box()["width"] > 720
    page.tap("#close")
    page.tap("#worst .picture")
    assert f"False alarm: {names[2]} 0.85 (wrong class)" in texts(page, "dialog li")
    page.go_back()
    assert not page.is_visible("dialog")


def test_controls_and_content_agree_after_back(open_report):
    page = open_report(TRUTH, FOUND)
    first = shown(page)
    page.click("#pairs button")
    page.select_option("[name=curve]", "0")
    page.fill("[name=filter]", "script")
    page.uncheck("[name=miss]")
    chosen = shown(page)
    assert all(chosen[key] != first[key] for key in first)
    page.goto("about:blank")
    page.go_back()
    assert shown(page) == chosen
    page.reload()
    assert shown(page) == chosen
    page.go_back()
    assert shown(page) == first


def test_unfinished_predictions_get_a_warning_and_no_verdict(open_report, caplog):
    perfect = [{**item, "score": 1.0} for item in TRUTH["annotations"]]
    for truth, found in [(TRUTH, perfect[:1]), (evaluate_coco(TRUTH, perfect[:1]), None)]:
        page = open_report(truth, found, compare=perfect)
        [warning] = [text for text in texts(page, "#warnings li") if "no prediction" in text]
        assert warning.startswith("Predictions: 2 of the 3 images") and "2 of the 3 images" in caplog.text
        verdict = page.inner_text("#comparison")
        assert "is worse" not in verdict and "1 image that both cover, AP differs by +0.00" in verdict
    flat = {**TRUTH, "annotations": [record(1, 1, [10, 10, 0, 50])]}
    assert "the empty box" in open_report(flat, FOUND).inner_text("#warnings")


def test_the_page_keeps_to_its_size_and_says_what_it_leaves_out(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(150, 200, 3), dtype=np.uint8)
    Image.fromarray(noise).save(tmp_path / "a.png")
    truth = {
        **TRUTH,
        "images": [{"id": i, "file_name": "a.png"} for i in range(60)],
        "annotations": [record(i, 1 + (i == 59), [10, 10, 90 - i, 90]) for i in range(60)],
    }
    result = evaluate_coco(truth, [])
    page = write_report(result, tmp_path / "a.html", images=tmp_path, max_mb=0.2).read_bytes()
    assert 150_000 < len(page) <= 200_000 and b"the page leaves out" in page
    # The one object of the rare class is the least telling, and is shown all the same.
    assert 2 < page.count(b"data-topics=") < 60 and b" Miss|1" in page
    page = write_report(result, tmp_path / "a.html", images=tmp_path, worst=0).read_bytes()
    assert b"image/jpeg" not in page and b"pictures were left out" in page


def test_a_rival_of_a_finished_result_is_read_by_its_rules(tmp_path):
    result = evaluate_coco(TRUTH, FOUND[:1], class_agnostic=True)
    rival = [item | {"category_id": 77} for item in FOUND[:2]]
    write_report(result, tmp_path / "a.html", compare=rival, csv=tmp_path / "a.csv")
    rows = csv.DictReader(io.StringIO((tmp_path / "a.csv").read_text("utf-8-sig")))
    assert [row["image_id"] for row in rows if row["kind"] == "Lost"] == ["2"]


def test_memory_does_not_grow_with_the_square_of_the_classes():
    result = many_classes(3000)
    tracemalloc.start()
    figures.confusion(result, 0.3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000**2 / 2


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
        expected = result.precision[index, :, :, 0, -1] * 100
        for k in range(5):
            drawn = {precision for _, precision in curves[str(k)]["lines"][name]}
            assert drawn == {round(value, 1) for value in expected[:, k].tolist() if value}
        np.testing.assert_allclose(
            np.array(curves["mean"]["lines"][name])[:, 1], expected.mean(1), atol=0.051
        )


def test_every_reading_of_a_curve_is_the_truth_for_its_threshold():
    result = many_classes(5)
    curves = figures.curves(result, None)
    _, said = result.classes_of(np.arange(len(result.predictions)), np.array([-1]))
    for key, chosen, objects in [("all", said >= 0, 400), ("3", said == 3, result.objects[3, 0])]:
        assert len(curves[key]["points"]) > 5
        for *printed, threshold in curves[key]["points"]:
            matches = result.matches(float(threshold))
            hits, alarms = matches.hit[chosen].sum(), matches.false_alarm[chosen].sum()
            expected = hits / objects, hits / (hits + alarms), 2 * hits / (hits + alarms + objects)
            np.testing.assert_allclose(printed, np.multiply(expected, 100), atol=0.0501)


def test_a_large_matrix_merges_rare_classes_and_keeps_every_count():
    result = many_classes(300)
    matrix = figures.confusion(result, 0.3)
    assert len(matrix["names"]) == 92 and matrix["names"][-2].endswith("other classes")
    assert (
        sum(count for row in matrix["rows"] for count, _ in row.values())
        == result.confusion_matrix(0.3).sum()
    )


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
        (TRUTH, {"max_mb": 0}, "above 0 MB"),
        (TRUTH, {"csv": "list.json"}, "in .csv"),
        ("labels.csv", {"csv": "./labels.csv"}, "is an input"),
        (evaluate_coco(TRUTH, FOUND), {}, "scored already"),
        ({**TRUTH, "annotations": []}, {}, "no objects"),
    ],
)
def test_bad_input_writes_nothing(tmp_path, truth, options, message):
    with pytest.raises(InputError, match=message):
        write_report(truth, FOUND, tmp_path / "report.html", **options)
    assert not list(tmp_path.iterdir())
