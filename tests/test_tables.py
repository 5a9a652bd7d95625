"""Arrays, tables and other collections reach the model whole."""

import array
import collections
import dataclasses
import json
import sqlite3
import types
from contextlib import closing

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import xarray
from helpers import contents, python
from pydantic import BaseModel

from stateloop import Agent
from stateloop.testing import ScriptedModel, call
from stateloop.tools.content import MAX_ORIGINAL_CHARS, Room, to_result
from stateloop.tools.running import returned

NUMBERS = list(range(2000))
TABLE = {"columns": ["n"], "rows": [[n] for n in NUMBERS]}


def sent(value):
    return json.loads(to_result(value, Room())[0])


class Shy:
    """Shows a few of its items, as a Django QuerySet does."""

    def __init__(self, items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __iter__(self):
        return iter(self.items)

    def __repr__(self):
        return f"<Shy [{len(self.items)} items ...]>"


@dataclasses.dataclass
class Report:
    data: object


class Sheet(BaseModel, arbitrary_types_allowed=True):
    data: pd.DataFrame


def test_a_data_frame_arrives_whole():
    def sales():
        return pd.DataFrame({"n": NUMBERS})

    run = Agent(tools=[sales], client=ScriptedModel([call("sales"), "ok"]), store=":memory:").run("go")
    assert json.loads(contents(run)[0]) == TABLE


@pytest.mark.parametrize(
    ("value", "data"),
    [
        (pd.Series(NUMBERS, name="n"), TABLE),
        (pd.Index(NUMBERS), NUMBERS),
        (pd.Categorical(NUMBERS), NUMBERS),
        (pl.DataFrame({"n": NUMBERS}), TABLE),
        (pl.Series("n", NUMBERS), TABLE),
        (pl.Series(NUMBERS), NUMBERS),
        (pa.table({"n": NUMBERS}), TABLE),
        (pa.record_batch({"n": NUMBERS}), TABLE),
        (pa.table({"n": NUMBERS}).to_reader(), TABLE),
        (pa.chunked_array([NUMBERS]), NUMBERS),
        (np.arange(2000), NUMBERS),
        (np.arange(2000).reshape(-1, 1), TABLE["rows"]),
        (array.array("i", NUMBERS), NUMBERS),
        (Shy(NUMBERS), NUMBERS),
        ({"data": pd.DataFrame({"n": NUMBERS})}, {"data": TABLE}),
        (Report(pl.DataFrame({"n": NUMBERS})), {"data": TABLE}),
        (Sheet(data=pd.DataFrame({"n": NUMBERS})), {"data": TABLE}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_any_array_or_table_arrives_whole(value, data):
    assert sent(value) == data


@pytest.mark.parametrize(
    ("value", "data"),
    [
        (pd.DataFrame([[1, 2.5]], columns=["a", "a"]), {"columns": ["a", "a"], "rows": [[1, 2.5]]}),
        (pd.Series({"Oslo": 3}), {"columns": ["index", "value"], "rows": [["Oslo", 3]]}),
        (
            pd.DataFrame({"a": ["x"], "b": [1], "c": [2]}).groupby(["a", "b"]).sum(),
            {"columns": ["a", "b", "c"], "rows": [["x", 1, 2]]},
        ),
        (pd.array([1, None]), [1, None]),
        (pd.to_datetime(["2027-01-02 00:00:00.000000001", None]), ["2027-01-02T00:00:00.000000001", None]),
        (np.array(["2027-01-02"], "M8[ns]"), ["2027-01-02T00:00:00.000000000"]),
        (np.array([5], "m8[ns]"), ["5 nanoseconds"]),
        (np.array([1.5], np.longdouble), ["1.5"]),
        (np.array([(1, 2.5)], [("a", int), ("b", float)]), {"a": [1], "b": [2.5]}),
        (np.ma.array([1, 2], mask=[0, 1]), [1, None]),
        ([np.int64(3), np.True_, np.float32("nan"), pa.scalar(4)], [3, True, "NaN", 4]),
        (
            scipy.sparse.csr_array([[0, 7]]),
            {"shape": [1, 2], "columns": ["row", "column", "value"], "rows": [[0, 1, 7]]},
        ),
        (collections.namedtuple("Row", "city heat")("Oslo", 3), {"city": "Oslo", "heat": 3}),
        (pl.Series([999, None]).cast(pl.Duration("ns")), ["PT0.000000999S", None]),
        (pl.Series([[1], None]).cast(pl.List(pl.Datetime("ns"))), [["1970-01-01T00:00:00.000000001"], None]),
        (pl.Series([{"t": 1}, None]).cast(pl.Struct({"t": pl.Time})), [{"t": "00:00:00.000000001"}, None]),
        (pd.DataFrame({"b": [b"\xff", b"ok"]}), {"columns": ["b"], "rows": [["[bytes in base64: /w==]"], ["ok"]]}),
        (pd.DataFrame({"g": ["a"]}).groupby("g"), [["a", {"columns": ["g"], "rows": [["a"]]}]]),
        ({1: "number", "1": "text"}, {"1": "number", "1 (key 2)": "text"}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_labels_gaps_and_odd_cells_are_kept(value, data):
    assert sent(value) == data


def test_a_labelled_array_keeps_its_labels():
    data = sent(xarray.DataArray(NUMBERS, dims="day"))
    assert (data["dims"], data["data"]) == (["day"], NUMBERS)


def test_database_rows_keep_their_column_names():
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        assert sent(database.execute("select 1 as n")) == [{"n": 1}]
        assert sent(database.execute("select 1 id, 2 id, 3 ID")) == [{"id": 1, "id (key 2)": 2, "ID": 3}]


def test_a_query_that_has_not_run_is_not_passed_off_as_its_rows():
    ending = returned(pl.LazyFrame({"n": NUMBERS}), Room())
    assert (ending.kind, "return its rows" in ending.content) == ("error", True)


def test_text_that_may_be_abridged_says_so():
    loop = Shy([])
    loop.items += [loop] * 10
    for value in (types.SimpleNamespace(data=np.arange(2000)), Shy([object()] * 10), loop):
        assert to_result(value, Room())[0].endswith("may not show all that it holds.]")
    assert to_result(ValueError("Wait..."), Room())[0] == "Wait..."


def test_no_data_library_is_imported():
    code = "import sys, stateloop.tools.content; print({'numpy', 'pandas', 'polars', 'pyarrow'} & set(sys.modules))"
    assert python("-c", code).stdout == "set()\n"


def test_the_mark_on_a_huge_result_says_how_much_is_kept():
    content, original = to_result("x" * (MAX_ORIGINAL_CHARS + 1), Room(ref="1.0"))
    assert f"cut from 10,000,001 characters; only the first {len(original):,} are kept as result 1.0" in content
