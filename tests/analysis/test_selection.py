import pytest

from envprof.analysis.trace.numbers import views
from envprof.analysis.trace.selection import Cost, operators
from envprof.store.samples import Frame
from tests.tracefile.builders import event, kernel, launch, op, save


@pytest.fixture
def view(tmp_path):
    events = [
        event("python_function", "train.py(7): main", 0, 100),
        event("python_function", "nn.Module: Linear_0", 5, 50),
        op("aten::linear", 10, 40),
        op("aten::mm", 15, 20, **{"Input Dims": [[8, 3], [3, 4]]}),
        launch(1, 20),
        kernel("gemm", 30, 50, 1),
        op("aten::mm", 60, 10, **{"Input Dims": [[1, 1], [1, 1]]}),
        op("aten::mm", 200, 5),
    ]
    return views([save(tmp_path, events)])[0]


def test_by_line(view):
    assert operators(view, "aten::mm").by_line() == {
        Frame("train.py", 7, "main"): Cost(2, 30_000, 50_000),
        None: Cost(1, 5_000, 0),
    }


def test_by_module(view):
    assert operators(view, "aten::mm").by_module() == {
        "<Linear_0>": Cost(1, 20_000, 50_000),
        None: Cost(2, 15_000, 0),
    }


def test_inside_another_operator_and_by_shape(view):
    products = operators(view, "aten::mm")
    inner = products.inside(operators(view, "aten::linear"))
    assert list(inner.by_line().values()) == [Cost(1, 20_000, 50_000)]
    small = products.with_shapes(lambda shapes: shapes == "[[1, 1], [1, 1]]")
    assert list(small.by_line().values()) == [Cost(1, 10_000, 0)]
    assert operators(view, "aten::absent").by_line() == {}
