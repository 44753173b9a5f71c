"""An operator's mistakes with a recommender."""

import random

import pytest

from factorline.io.side_table import read_side_tables
from factorline.settings import ReaderOptions
from factorline_service.db.feedback import FeedbackFilter
from support import ITEMS, USERS, generate_pairs, write_csv

ITEM_ROWS = [{"item_id": id, "title": f"{name} gear", "category": name} for id, name in ITEMS.items()]


@pytest.mark.long
def test_a_short_item_table_is_merged_and_cannot_replace_the_catalogue(operator):
    operator.train(generate_pairs(), tables={"items": ITEM_ROWS}, epochs=3)
    new_items = [{"item_id": f"new-{number}", "title": "toys gear", "category": "toys"} for number in (1, 2)]
    assert operator.train(tables={"items": new_items}).state == "succeeded"
    toys = operator.load_model().recommend(top=100, filter={"category": "toys"})["items"]
    assert len(toys) == 22

    replaced = operator.train(tables={"items": ITEM_ROWS[:2]}, mode="replace")
    assert replaced.state == "rejected"
    assert "rows of the item table are lost: 80 of the active version's 82" in replaced.detail
    other_log = [pair | {"item_id": f"other-{pair['item_id']}"} for pair in generate_pairs()]
    other_items = [row | {"item_id": f"other-{row['item_id']}"} for row in ITEM_ROWS]
    assert (
        "Most of the items are lost" in operator.train(other_log, tables={"items": other_items}, mode="replace").detail
    )


def test_a_later_side_table_sets_only_its_own_cells(tmp_path):
    earlier = [{"item_id": "a", "Price": "1,125", "brand": "x"}, {"item_id": "b", "Price": "2,5", "brand": "y"}]
    later_rows = [{"id": "b", "price": "3.25", "colour": "red"}, {"id": "c", "price": "", "colour": "blue"}]
    paths = [write_csv(tmp_path / "earlier.csv", earlier), write_csv(tmp_path / "later.csv", later_rows)]
    table = read_side_tables(paths, "item", ReaderOptions())
    assert table.ids == ["a", "b", "c"]
    assert table.columns == {
        "Price": ["1.125", "3.25", None],
        "brand": ["x", "y", None],
        "colour": [None, "red", "blue"],
    }


@pytest.mark.long
def test_faulty_batches_of_events_are_rejected_and_real_ones_pass(operator):
    operator.train(generate_pairs(), epochs=3)
    generator = random.Random(0)
    batches = {
        "look random": [
            {"user_id": user, "item_id": item} for user in USERS for item in generator.sample(list(ITEMS), 2)
        ],
        "as in a load test": [{"user_id": f"bot-{n}", "item_id": item} for n in range(250) for item in ("i10", "i11")],
    }
    for expected, events in batches.items():
        operator.send_feedback(events, key=expected)
        job = operator.train()
        assert job.state == "rejected"
        assert expected in job.detail
        operator.home.feedback.withdraw_examples(operator.name, FeedbackFilter(key=expected))
    operator.send_feedback(generate_pairs(seed=1)[::4])
    job = operator.train()
    assert job.state == "succeeded", job.detail
