"""A worker that follows edits one by one, beside one that starts after them."""

import random

import pytest

from factorline_service.db.change_counters import read_counters
from factorline_service.feedback.catalog_edits import put_entries
from factorline_service.feedback.catalog_search import CatalogQuery, search_catalog
from factorline_service.feedback.online_model import OnlineModel, load_online_model
from factorline_service.home import Home


def search_ids(model, hidden=True, **query):
    return [entry["id"] for entry in search_catalog("m", model, CatalogQuery(**query), hidden=hidden)["entries"]]


def collect_responses(model):
    result = (
        model.label(["red keel", "wine"], top=50) if model.task == "label" else model.recommend(history=["7"], top=99)
    )
    return result, [search_ids(model, hidden, q=q, limit=1000) for q in ("", "red", "e") for hidden in (True, False)]


@pytest.mark.parametrize(("fixture", "name"), [("home", "topics"), ("shop_copy", "shop")])
def test_a_worker_reads_only_new_edits_and_matches_a_restarted_worker(request, monkeypatch, fixture, name):
    home = Home(request.getfixturevalue(fixture))
    draw = random.Random(0)
    read = []
    live = OnlineModel(home, name, 1, read_counters(home.database, name))
    edits = home.catalog.list_edits
    monkeypatch.setattr(
        home.catalog, "list_edits", lambda *args, **kwargs: read.append(edits(*args, **kwargs)) or read[-1]
    )
    collect_responses(live.model)
    for _ in range(25):
        change = draw.choice([{"name": name} for name in ("Red", "Red wine", None)] + [{"hidden": draw.random() < 0.5}])
        put_entries(home, name, live.model, [{"id": draw.choice("7azmb"), **change}])
        live.apply_changes(read_counters(home.database, name))
    assert list(map(len, read)) == [1] * 25
    assert collect_responses(live.model) == collect_responses(load_online_model(home, name, 1))


def test_unnumbered_edits_of_an_earlier_release_still_apply(home):
    records = Home(home)
    records.catalog.put_edits("topics", [{"id": "7", "name": "Seven"}])
    with records.database.begin_write() as connection:
        connection.exec_driver_sql("DROP TABLE identity")
        connection.exec_driver_sql("DROP INDEX edits_by_edition")
        connection.exec_driver_sql("ALTER TABLE edits DROP COLUMN edition")
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '0002'")
    assert search_ids(load_online_model(Home(home), "topics"), q="seven") == ["7"]


def test_a_search_ranks_exact_matches_before_prefix_matches(home):
    names = {"a": "Fired", "b": "Redwood", "c": "RED", "d": "Red wine"}
    model = load_online_model(Home(home), "topics").edited(
        [{"id": id, "name": name, "hidden": id == "d"} for id, name in names.items()]
    )
    assert search_ids(model, q=" red") == ["c", "b", "d", "a"]
    assert search_ids(model, hidden=False, q="red", offset=1, limit=2) == ["b", "a"]
    assert search_ids(model, id=["d", "nothing", "a", "d"]) == ["d", "a"]


def test_edits_in_any_letter_case_merge_and_a_previous_name_can_be_removed(home):
    records = Home(home)
    live = OnlineModel(records, "topics", 1, read_counters(records.database, "topics"))
    label_count = len(search_ids(live.model))

    def put_and_get_mentions(entry):
        put_entries(records, "topics", live.model, [entry])
        live.apply_changes(read_counters(records.database, "topics"))
        results = live.model.label(["Topic baking", "pastry", "ovenwork"], top=100)["results"]
        return [any(label["mentioned"] for label in result["labels"]) for result in results]

    assert put_and_get_mentions({"id": "Baking", "synonyms": ["pastry"]}) == [True, True, False]
    assert put_and_get_mentions({"id": "BAKING", "name": "Ovenwork"}) == [True, True, True]
    assert put_and_get_mentions({"id": "baking", "synonyms": ["pastry"]}) == [False, True, True]
    assert put_and_get_mentions({"id": "baking", "name": "Ovenwork", "synonyms": []}) == [False, False, True]
    assert [edit["id"] for edit in records.catalog.list_edits("topics")] == ["baking"]
    assert len(search_ids(live.model)) == label_count
