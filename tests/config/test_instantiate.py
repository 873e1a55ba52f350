import dataclasses
from collections import OrderedDict, namedtuple
from fractions import Fraction

import pytest
from omegaconf import DictConfig, OmegaConf

from toolkit.config import LazyCall as L
from toolkit.config import instantiate
from toolkit.config.instantiate import ConfigError
from toolkit.utils.errors import UnknownNameError, unknown_name


@dataclasses.dataclass
class Pair:
    left: object
    right: object = 0


def scaler(factor):
    return lambda value: value * factor


def whole(**parts):
    return OmegaConf.create(parts, flags={"allow_objects": True})


def test_calls_are_made_inside_out_and_leave_the_config_alone():
    cfg = L(Pair)(left=[1, L(Fraction)(numerator=1, denominator=3)], right={"a": L(Pair)(left=2), "b": 5})
    before = OmegaConf.to_container(cfg)
    assert instantiate(cfg) == Pair([1, Fraction(1, 3)], {"a": Pair(2), "b": 5})
    assert OmegaConf.to_container(cfg) == before


def test_sequences_become_plain_and_option_groups_keep_attribute_access():
    built = instantiate(L(Pair)(left=[[1], [2]], right={"size": 3}))
    assert type(built.left) is type(built.left[0]) is list
    assert isinstance(built.right, DictConfig)
    assert built.right.size == 3


def test_targets_by_path_by_call_and_of_container_types():
    assert instantiate(L("fractions.Fraction")(numerator=3)) == 3
    assert instantiate({"_target_": "dict", "self": 1}) == {"self": 1}
    assert instantiate(L(L(scaler)(factor=3))(value=2)) == 6
    assert instantiate(L(OrderedDict)(a=1)) == OrderedDict(a=1)
    with pytest.raises(TypeError, match="callable"):
        L(3)


def test_dataclasses_as_local_targets_and_as_values():
    @dataclasses.dataclass
    class Local:
        size: int

    assert instantiate(L(Local)(size=4)) == Local(4)
    assert instantiate(L(dict)(shape=Local(5))) == {"shape": Local(5)}


def test_interpolation_follows_later_edits():
    cfg = whole(size=1, pair=L(Pair)(left="${size}", right="${.left}"))
    cfg.size = 7
    assert instantiate(cfg.pair) == Pair(7, 7)


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (L(Pair)(lfet=1), r"a\.b\.left\.1 \(Pair\): .*'lfet'.*It takes: left, right"),
        (L(Pair)(), r"a\.b\.left\.1 \(Pair\): missing .*'left'"),
        (L(Pair)(left="${nowhere}"), r"a\.b\.left\.1\.left: .*nowhere"),
        (L(Pair)(left="???"), r"a\.b\.left\.1\.left: Missing"),
        (L("fractions.Nothing")(), r"a\.b\.left\.1\._target_: Cannot import 'fractions.Nothing'"),
        (L("math.pi")(), r"a\.b\.left\.1\._target_: .* cannot be called"),
    ],
)
def test_errors_name_the_key(broken, message):
    cfg = whole(a={"b": L(Pair)(left=[0, broken])})
    with pytest.raises(ConfigError, match=message):
        instantiate(cfg.a.b)


def test_an_error_from_a_target_keeps_its_type_and_gains_the_key(caplog):
    def lookup():
        raise unknown_name("dataset", "cocoa", ["coco"])

    cfg = whole(data=L(Pair)(left=L(lookup)()), ratio=L(Fraction)(numerator=1, denominator=0))
    with pytest.raises(UnknownNameError, match=r"^data\.left \(.*lookup\): There is no dataset"):
        instantiate(cfg.data)
    with pytest.raises(ZeroDivisionError) as caught:
        instantiate(cfg.ratio)
    assert "ratio (Fraction)" in str(getattr(caught.value, "__notes__", caplog.text))


def test_calls_are_found_in_subclasses_of_containers():
    point, half = namedtuple("Point", "x y"), {"_target_": Fraction, "numerator": 1, "denominator": 2}
    assert instantiate(OrderedDict(a=OrderedDict(half))) == {"a": 0.5}
    assert instantiate(point(half, 1)).x == 0.5
    assert instantiate(plain := point(0, 1)) is plain
