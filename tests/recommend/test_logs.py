"""Logs as shops and public data sets save them: returns, baskets, float ids, and files without a usable header."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from factorline.errors import InputError
from factorline.io.events import EventLog, read_events
from factorline.io.side_table import read_side_table
from factorline.schema.columns import CodedColumn
from factorline.settings import ReaderOptions, Settings
from factorline.tasks.recommend.entities import resolve_id
from factorline_training.inspection import inspect_sources
from factorline_training.progress import ProgressReporter
from factorline_training.tasks.recommend.event_weights import compute_event_weights

OPTIONS = ReaderOptions()
DROPPED = np.nan


@pytest.fixture
def save(tmp_path):
    def write_file(text, name="log.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write_file


def list_cells(column):
    return [column.values[code] for code in column.codes]


def weigh_events(events):
    return compute_event_weights(events, None, ProgressReporter(None))


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([("purchase", 2), ("purchase", -2)], [0, 0]),
        ([("view", 1), ("purchase", 1), ("order_cancelled", 1), ("view", 1)], [0, 0, 0, 1]),
        ([("purchase", 1), ("purchase", 1), ("cancel", "")], [0, 0, 0]),
        ([("purchase", 24), ("cancel", -1)], [7, DROPPED]),
        ([("purchase", 1), ("purchase", 2), ("view", 1), ("refund", 2)], [7, DROPPED, 1, DROPPED]),
        ([("purchase", 0.3), ("return", -0.1), ("return", -0.2)], [0, 0, 0]),
        ([("cancel", -5), ("purchase", 1)], [0, 7]),
        ([("purchase", 1), ("remove_from_cart", -1)], [7, DROPPED]),
    ],
)
def test_a_return_takes_back_the_latest_purchased_units(save, rows, expected):
    lines = [f"ann,lamp,{event},{quantity},2024-01-{day:02}\n" for day, (event, quantity) in enumerate(rows, 1)]
    events = read_events([save("user,item,event,Qty,order_date\n" + "".join(reversed(lines)))], OPTIONS)
    np.testing.assert_array_equal(weigh_events(events)[::-1], expected)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 1), st.sampled_from([-3, -1, 1, 2])), min_size=1))
def test_the_purchases_that_count_are_those_left_on_a_stack_of_units(rows):
    stacks = {}
    for index, (user, item, quantity) in enumerate(rows):
        stack = stacks.setdefault((user, item), [])
        stack[:] = stack + [index] * quantity if quantity > 0 else stack[:quantity]
    users, items, quantities = np.array(rows).T
    no_codes = np.full(len(rows), -1)
    blanks = np.full(len(rows), np.nan)
    events = EventLog(
        users=CodedColumn(["a", "b"], users),
        items=CodedColumn(["a", "b"], items),
        kinds=CodedColumn([], no_codes),
        baskets=no_codes,
        days=np.arange(len(rows), dtype=float),
        quantities=quantities.astype(float),
        amounts=blanks,
        targets=blanks,
        notes=[],
        id_columns={},
        row_counts=[len(rows)],
    )
    assert set((weigh_events(events) > 0).nonzero()[0]) == {index for stack in stacks.values() for index in stack}


def test_the_events_of_a_basket_share_its_first_time(save):
    rows = ["a,1,A,10:05", "a,2,A,10:00", "b,1,A,10:30", "a,3,0,11:00", "a,4,0,11:10", "a,5,,11:20"]
    lines = [f"{row[:-5]}2024-01-01 {row[-5:]}\n" for row in rows] + ["a,1,A,2024-01-03 00:00\n"]
    events = read_events([save("CustomerID,StockCode,InvoiceNo,InvoiceDate\n" + "".join(lines))], OPTIONS)
    minutes = (events.days - events.days.min()) * 1440
    assert minutes.round().tolist() == [0, 0, 30, 60, 70, 80, 38 * 60]
    assert events.baskets.tolist() == [0, 0, 1, -1, -1, -1, 0]


def test_a_quantity_that_is_not_a_number_is_named_and_hides_no_return(save):
    events = read_events([save("user,item,quantity\na,flour,2 kg\nb,eggs,-12\n")], OPTIONS)
    np.testing.assert_array_equal(events.quantities, [np.nan, -12])
    assert "line 2: '2 kg'" in events.notes[0]


def test_a_retail_export_trains_without_options_and_a_returned_item_ranks_last(train):
    random = np.random.default_rng(0)
    rows = []
    for customer in range(500, 540):
        for code in random.choice(12, 4, replace=False):
            rows.append((f"{customer}{code}", 300.0 + code, 2, f"2024-01-{1 + code:02} 10:00", float(customer)))
        rows.append((f"{customer}", 399.0, 1, "2024-01-20 10:00", float(customer)))
        rows.append((f"C{customer}", 399.0, -1, "2024-01-22 10:00", float(customer)))
    log = pd.DataFrame(rows, columns=["InvoiceNo", "StockCode", "Quantity", "InvoiceDate", "CustomerID"])
    model = train(log, items=pd.DataFrame({"id": range(300, 312), "aisle": ["garden", "kitchen"] * 6}))

    assert model.report["training"]["has_times"]
    assert [item["id"] for item in model.recommend(top=20)["items"]][12:] == ["399"]
    assert "399" not in [item["id"] for item in model.recommend("500", top=5, include_seen=True)["items"]]
    response = model.recommend("500", history=["301"], exclude=["302"])
    assert (response["source"], response["ignored"]) == ("personal", [])
    assert model.recommend("500.0", history=["301.0"], exclude=["302.0"]) == response
    assert model.score([{"user": "500.0", "item": "301.0"}]) == model.score([{"user": 500, "item": 301}])
    assert model.similar("301.0") == model.similar("301")
    assert "301" not in [item["id"] for item in model.edited([{"id": "301.0", "hidden": True}]).recommend()["items"]]


def test_float_ids_are_the_same_ids_as_integers(save):
    events = read_events([save("user,item\n1.0,20.0\n1,20\n1.5,007\n"), save("user,item\n1,2.0\n", "b.csv")], OPTIONS)
    assert list_cells(events.users) == ["1", "1", "1.5", "1"]
    assert events.items.values == ["007", "2", "20"]
    assert read_side_table(save("item,shelf\n20.0,a\n20,a\n"), "item", OPTIONS).ids == ["20"]
    assert [resolve_id(id, {"7.0", "8"}) for id in ("7", "7.0", "8.0", "9.0")] == ["7.0", "7.0", "8", "9"]


@pytest.mark.parametrize(
    "text",
    [
        "1\t20\t3\t864000000\n2\t17\t4\t864086400\n",
        "1::20::3::864000000\r\n\r\n2::17::4.5::864086400",
        "1,20,3.0,864000000\n2,17,4.0,864086400\n",
        "userId,movieId,rating,timestamp\n1,20,3,864000000\n2,17,4,864086400\n",
        "user_id:token\titem_id:token\trating:float\ttimestamp:float\n1\t20\t3\t864000000\n2\t17\t4\t864086400\n",
    ],
)
def test_movielens_and_recbole_logs_are_read_as_published(save, text):
    path = save(text, "ratings.dat")
    events = read_events([path], ReaderOptions(target="rating"))
    assert (list_cells(events.users), list_cells(events.items)) == (["1", "2"], ["20", "17"])
    assert (events.days.tolist(), events.targets[0]) == ([10_000, 10_001], 3)
    assert inspect_sources([path], {}, Settings())["task"] == "recommend"


@pytest.mark.parametrize(
    ("role", "text", "expected"),
    [
        ("item", "1::Tide: A Tale, The (1995)::Drama|War\n", {"title": "Tide: A Tale, The (1995)"}),
        ("item", "1|Tide (1995)|01-Jan-1995||x|0|1" + "|0" * 16 + "|1\n", {"genres": "Action|Western"}),
        ("item", "item_id:token\tmovie_title:token_seq\tclass:token_seq\n1\tA, B\tC D\n", {"class": "C|D"}),
        ("item", "item_id:token\tmovie_title:token_seq\n1\tHigh Tide\n", {"movie_title": "High Tide"}),
        ("user", "1::F::25::10::01234\n", {"gender": "F", "age": "25", "zip": "01234"}),
        ("user", "1|24|M|baker|01234\n", {"gender": "M", "age": "24", "occupation": "baker"}),
    ],
)
def test_movielens_and_recbole_side_tables_are_read_as_published(save, role, text, expected):
    table = read_side_table(save(text, "side.dat"), role, OPTIONS)
    assert table.ids == ["1"]
    assert {name: table.columns[name][0] for name in expected} == expected


@pytest.mark.parametrize(
    ("text", "task", "message"),
    [
        ("user,a,b,c,d,e\n1,0,0,1,0,0\n2,,3,,,\n", None, "wide matrix.*user_id and item_id"),
        ("user,a,b,c,d,e\n1,0,0,1,0,0\n", "recommend", "wide matrix"),
        ("name,a,b,c,d,e\nann,0,0,1,0,0\n", None, "wide matrix"),
        ("user_id,song,date\n1,a,2024-01-01\n", None, "no item column.*--item-column.*recommend task.*--target"),
        ("CustomerID,Description,Quantity\n1,lamp,2\n", None, "no item column"),
        ("order_id,sku\n1,a\n", None, "no user column.*--user-column 'order_id'"),
        ("2 9 4\n1,3 8:1.0\n2 7:1.0\n", None, "Extreme Classification.*text and labels"),
        ("0 0:1:1 1:7:1\n", None, "libffm.*--target"),
        ("1::20::3::864000000\n2::17\n", None, "line 2 has 2 fields"),
    ],
)
def test_a_file_that_is_not_a_log_gets_a_message_that_names_its_layout(save, text, task, message):
    with pytest.raises(InputError, match=message):
        inspect_sources([save(text)], {}, Settings(task=task))
