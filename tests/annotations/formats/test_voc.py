import numpy as np
import pytest

from tests.annotations.files import objects, run_capped, voc_xml, write
from toolkit.annotations import read_dataset, read_predictions
from toolkit.utils.errors import InputError

CLEAN = voc_xml(("café &amp; co", 11, 21, 50, 60))
EXPECTED = [("a.jpg", "café & co", 10, 20, 40, 40)]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        '\n<?xml version="1.0" ?>\n' + CLEAN.replace("<annotation>", '<annotation verified="yes">'),
        ('<?xml version="1.0" encoding="ISO-8859-1"?>' + CLEAN).encode("latin-1"),
        CLEAN.encode("utf-16"),
        "<!DOCTYPE annotation><!-- made by hand -->"
        + CLEAN.replace("<object>", "<!-- <object> --><object id='>'>"),
        CLEAN.replace("<annotation>", '<annotation xmlns="urn:voc">'),
        CLEAN.replace("café &amp; co", "<![CDATA[café & co]]>"),
        CLEAN.replace("é", "&#233;"),
        CLEAN.replace("<name>", "<name>\n  ").replace(">11<", "> 11.0 <").replace(">200<", ">200.0<"),
        CLEAN.replace("a.jpg", "C:\\photos\\a.jpg"),
        CLEAN.replace("<filename>a.jpg</filename>", "<filename/>"),
        voc_xml(("café &amp; co", 50, 60, 11, 21)),
    ],
)
def test_xml_as_tools_save_it(tmp_path, text):
    table = read_dataset(write(tmp_path, {"a.XML": text}))
    assert objects(table) == EXPECTED and (table.images.widths[0], table.images.heights[0]) == (200, 100)


@pytest.mark.parametrize("prefix", ["", "<!-- read by ElementTree -->"])
def test_other_elements_become_extras(tmp_path, prefix):
    part = "<part><name>{}</name><bndbox><xmin>1</xmin></bndbox></part>"
    inside = (
        f'<difficult>1</difficult>{part.format("head")}<pose>a "b"\\\tc</pose>{part.format("007")}<empty/>'
    )
    found = read_dataset(
        write(tmp_path, {"a.xml": prefix + voc_xml(("cat", 2, 2, 9, 9), inside=inside)})
    ).annotations
    parts = [{"name": name, "bndbox": {"xmin": 1}} for name in ("head", "007")]
    assert found.extras[0] == {"part": parts, "pose": 'a "b"\\\tc', "empty": ""}
    assert found.ignore.tolist() == [True] and found.boxes.tolist() == [[1, 1, 8, 8]]


def test_damaged_xml_is_read_as_elementtree_reads_it_or_refused(tmp_path):
    rng, text, read = np.random.default_rng(0), voc_xml(("cat", 11, 21, 50, 60)), 0
    for _ in range(150):
        at = rng.integers(len(text))
        damaged = (
            text[:at] + rng.choice(["", "<", ">", "/", " ", "&", "x", "<b/>"]) + text[at + rng.integers(2) :]
        )
        outcomes = []
        for ending in ("", "<!-- -->"):
            try:
                outcomes.append(objects(read_dataset(write(tmp_path, {"a.xml": damaged + ending}))))
            except InputError:
                outcomes.append(None)
        assert outcomes[0] == outcomes[1], damaged
        read += outcomes[0] is not None
    assert read > 20


def test_the_challenge_layout_numbers_classes_over_all_splits(tmp_path):
    files = {"Annotations/a.xml": voc_xml(("cat", 1, 1, 9, 9)), "JPEGImages/b.png": (30, 20)}
    files["Annotations/b.xml"] = voc_xml(("dog", 1, 1, 9, 9), name="renamed.jpg", size=None)
    lists = {"train": "a\n", "val": "b\r\n", "trainval": "b\na", "cat_val": "b -1"}
    write(tmp_path, files | {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()})
    with pytest.raises(InputError, match=r"splits train, trainval, val\."):
        read_dataset(tmp_path)
    val = read_dataset(tmp_path, split="val")
    assert objects(val) == [("b.png", "dog", 0, 0, 9, 9)] and val.images.widths.tolist() == [30]
    assert [*val.categories.names] == ["cat", "dog"] and val.categories.ids.tolist() == [0, 1]
    write(
        tmp_path, {"labelmap.txt": "# label:color_rgb:parts:actions\nbackground:0,0,0::\nfox:1,1,1::\ndog:::"}
    )
    assert [*read_dataset(tmp_path, split="train").categories.names] == ["fox", "dog", "cat"]
    write(tmp_path, {"ImageSets/Main/val.txt": "gone"})
    with pytest.raises(InputError, match="gone is in the list of its split, but has no XML"):
        read_dataset(tmp_path, split="val")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN[:-30], r"a\.xml is not valid XML.*line 3"),
        ("", r"a\.xml is not valid XML"),
        (CLEAN.encode("latin-1"), "cannot be read as utf-8.*true encoding"),
        ("<annotations><image/></annotations>", "its root is <annotations>"),
        (voc_xml(("cat", 1, 1, 5, 5), ("cat", "1,5", 1, 5, 5)), r"a\.xml object 2 has no <bndbox>"),
        (voc_xml(("", 1, 1, 5, 5)), "object 1 has no <name>"),
    ],
)
def test_broken_files_are_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_dataset(write(tmp_path, {"a.xml": text}))


def test_entities_and_deep_nesting_are_refused_in_little_memory(tmp_path):
    doubling = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
    files = {
        "private.dat": "private",
        "external.xml": f'<!DOCTYPE a [<!ENTITY e SYSTEM "{tmp_path}/private.dat">]>'
        + voc_xml(("&e;", 1, 1, 5, 5)),
        "growing.xml": f'<!DOCTYPE a [<!ENTITY e0 "lol">{doubling}]>' + voc_xml(("&e12;", 1, 1, 5, 5)),
        "deep.xml": voc_xml(("cat", 1, 1, 5, 5), inside="<a>" * 100 + "</a>" * 100),
        "deeper.xml": voc_xml(("cat", 1, 1, 5, 5), inside="<a>" * 100_000 + "</a>" * 100_000),
    }
    output = run_capped(
        "import sys, toolkit.cli; toolkit.cli.main(['check', sys.argv[1]])", write(tmp_path, files)
    )
    assert "4 errors (4 bad-xml)" in output and "private" not in output


def test_results_in_the_challenges_form(tmp_path):
    truth = read_dataset(
        write(tmp_path / "truth", {"007.xml": voc_xml(("big_cat", 11, 21, 50, 60), name="007.jpg")})
    )
    found = read_predictions(
        write(tmp_path / "run", {"comp4_det_test_big_cat.txt": "\n007 0.9 11 21 50 60\n"}), truth
    )
    assert objects(found) == objects(truth) and found.annotations.scores.tolist() == [0.9]
    with pytest.raises(InputError, match="line 1 names an image that is not in"):
        read_predictions(write(tmp_path / "run", {"comp4_det_test_big_cat.txt": "8 0.9 11 21 50 60"}), truth)


def test_images_that_only_filename_names(tmp_path):
    write(
        tmp_path, {"Annotations/1.xml": voc_xml(("cat", 1, 1, 9, 9), size=None), "JPEGImages/a.jpg": (30, 20)}
    )
    table = read_dataset(tmp_path)
    assert (table.image_root, table.images.widths.tolist()) == (str(tmp_path / "JPEGImages"), [30])


def test_normalised_corners_are_refused(tmp_path):
    with pytest.raises(InputError, match="look normalised"):
        read_dataset(write(tmp_path, {"a.xml": voc_xml(("cat", 0.1, 0.1, 0.9, 0.9))}))


def test_a_split_may_be_named_like_the_list_of_a_class(tmp_path):
    lists = {"val": "a\n", "night_val": "a\n", "cat_val": "a  1\n"}
    write(tmp_path, {"Annotations/a.xml": CLEAN} | {f"ImageSets/Main/{k}.txt": v for k, v in lists.items()})
    with pytest.raises(InputError, match=r"the splits night_val, val\."):
        read_dataset(tmp_path)
