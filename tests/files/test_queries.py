import pytest

from factorline.errors import InputError
from factorline.io.queries import open_queries, read_item_ids
from factorline.settings import ReaderOptions


def read_queries(path, **layout):
    with open_queries(path, ReaderOptions(**layout)) as queries:
        return queries.are_pairs, [row for batch in queries.read_batches(2) for row in batch]


@pytest.mark.parametrize("header", ["user_id", "Customer ID", "id"])
def test_users_keep_their_ids_and_their_order(save, header):
    rows = [{"user_id": "007"}, {}, {"user_id": "NA"}]
    assert read_queries(save(f"\ufeff{header}\r\n 007\r\n\r\nNA\r\n", "users.csv")) == (False, rows)


def test_pairs_are_read_by_the_trained_names_without_the_target(save):
    path = save("who;what;stars;colour\na;7;5;red\nb;8;4;\n", "pairs.csv")
    rows = [{"user_id": "a", "item_id": "7", "colour": "red"}, {"user_id": "b", "item_id": "8"}]
    assert read_queries(path, user_column="who", item_column="what", target="stars") == (True, rows)


@pytest.mark.parametrize(
    ("text", "name"),
    [("history\n007| 9007199254740993\n", "a.csv"), ('{"history": ["007", 9007199254740993]}\n', "a.jsonl")],
)
def test_a_history_is_a_list_or_separated(save, text, name):
    assert read_queries(save(text, name)) == (False, [{"history": ["007", "9007199254740993"]}])


def test_faults_are_named(save):
    with pytest.raises(InputError, match="line 3: write the history's ids as strings"):
        read_queries(save("user_id,history\na,[1]\nb,[1.10]\n", "users.csv"))
    with pytest.raises(InputError, match="no user column"):
        read_queries(save("item_id\n7\n", "items.csv"))
    with pytest.raises(InputError, match="no item column"):
        read_item_ids(save("colour,size\nred,1\n", "items.csv"), ReaderOptions())


@pytest.mark.parametrize("text", ["007\n7\n\n007\n", "item_id\n007\n7\n", "title,id\na,007\nb,7\n"])
def test_item_ids_come_from_a_table_or_a_plain_list(save, text):
    assert read_item_ids(save(text, "only.txt"), ReaderOptions()) == ["007", "7"]


def test_an_id_in_a_plain_list_is_not_taken_for_the_header_of_a_log(save):
    assert read_item_ids(save("drama\naction\ntime\n", "only.txt"), ReaderOptions()) == ["drama", "action", "time"]
