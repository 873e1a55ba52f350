import pytest

from toolkit.utils import threads


@pytest.mark.parametrize("count", [1, 4])
def test_map_in_threads_keeps_the_order_and_raises_the_first_error(monkeypatch, count):
    monkeypatch.setattr(threads, "get_num_threads", lambda: count)
    assert threads.map_in_threads(str, range(9001)) == [*map(str, range(9001))]
    assert threads.map_in_threads(str, []) == []
    with pytest.raises(ValueError, match="first"):
        threads.map_in_threads(int, ["1"] * 50 + ["first", "second", "third"])
