"""No line of a list of classes moves those after it unremarked."""

import pytest

from tests.annotations.files import voc_xml, write
from toolkit.annotations import read_dataset
from toolkit.utils.errors import InputError

LABELS = {"images/a.jpg": (20, 10), "labels/a.txt": "0 .5 .5 .2 .2\n1 .5 .5 .4 .4\n"}


def classes(root, files, labels=LABELS):
    return [*read_dataset(write(root, labels | files)).categories.names]


@pytest.mark.parametrize("name", ["classes.txt", "obj.names"])
@pytest.mark.parametrize(
    "text",
    [
        "# my classes\ncat\ndog\ncow",
        "\n## mine\n\ncat \n dog\ncow\n\n# bird\n",
        "cat\r\r\ndog\r\r\ncow\r\r\n",
        "0: cat\n2: cow\n\n1: dog",
        "0 cat\n1 dog\n2 cow",
        "0,cat\n1,dog\n2,cow",
    ],
)
def test_lists_as_people_write_them(tmp_path, name, text):
    assert classes(tmp_path, {name: text}) == ["cat", "dog", "cow"]


@pytest.mark.parametrize(
    "names", [["!", "#", "$"], ["1", "2", "3"], ["1 euro", "2 euro"], ["0 stars", "1 stars"], ["4:3", "16:9"]]
)
def test_odd_names_stay(tmp_path, names):
    assert classes(tmp_path, {"classes.txt": "\n".join(names)}) == names


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"classes.txt": "cat\n# dog\ncow"}, "line 2 .'# dog'. may or may not"),
        ({"classes.txt": "#mine\ncat\ndog"}, "line 1"),
        ({"classes.txt": "cat\n\ndog\ncow"}, "line 2"),
        ({"classes.txt": "names:\ncat\ndog"}, "line 1"),
        ({"classes.txt": "class_name\ncat\ndog"}, "line 1"),
        ({"classes.txt": "2\ncat\ndog"}, "line 1"),
        ({"classes.txt": "1: cat\n2: dog"}, "not numbered from 0 to 1"),
        ({"classes.txt": "cat, dog"}, "has class 1"),
        ({"classes.txt": "cat\ndog", "labels/classes.txt": "dog\ncat"}, "Class 0 is 'cat' in .* and 'dog'"),
        ({"coco.names": "cat\ndog", "obj.names": "cat\ncow"}, "Class 1 is 'dog'"),
        ({"data.yaml": "nc: 3\nnames: [cat, dog]"}, "says 3 classes, but 2 are named"),
        ({"data.yaml": "nc: 3", "classes.txt": "cat\ndog"}, "says 3 classes, but 2"),
        ({"obj.data": "classes = 3\nnames = obj.names", "obj.names": "cat\ndog"}, "says 3 classes"),
        ({"obj.data": "names = gone.names", "coco.names": "cat\ndog"}, "nor a file that is there"),
        ({"data.yaml": "names: cat, dog"}, r"like `names: \[cat, dog\]`"),
        ({"data.yaml": "names:\n 0: cat\n 1: dog\n 1: cow"}, '"1" stands twice'),
        ({"data.yaml": "names: [cat, dog]\nnames: [dog, cat]"}, '"names" stands twice'),
        ({"data.yaml": "names: {1: cat, 2: dog}"}, 'class 0 is in the labels, but "names" skips it'),
    ],
)
def test_lists_that_disagree_are_refused(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        classes(tmp_path, files)


def test_the_lists_of_splits_must_agree(tmp_path):
    for split, names in {"train": "cat\ndog", "val": "cat\ndog\ncow"}.items():
        write(tmp_path / split, LABELS | {"labels/classes.txt": names})
    assert [*read_dataset(tmp_path, split="train").categories.names] == ["cat", "dog", "cow"]
    with pytest.raises(InputError, match="Class 0 is 'cat'"):
        read_dataset(write(tmp_path, {"val/labels/classes.txt": "dog\ncat"}), split="val")


def test_numbers_that_no_label_uses_may_be_skipped(tmp_path):
    assert classes(tmp_path, {"data.yaml": "names: {0: cat, 1: dog, 3: cow}"}) == ["cat", "dog", "2", "cow"]


def test_a_comment_is_no_class_where_labels_have_names(tmp_path):
    labels = {"a.xml": voc_xml(("cat", 1, 1, 5, 5))}
    assert classes(tmp_path, {"classes.txt": "# mine\ndog\n\n# cow\ncat"}, labels) == ["dog", "cat"]
