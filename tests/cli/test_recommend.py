import csv
import json

import pytest

from support import EDGE_CASE_IDS, ITEMS, generate_pairs, list_category_items, run_factorline, write_csv


@pytest.fixture
def users(tmp_path):
    return write_csv(tmp_path / "users.csv", [{"user_id": user} for user in [*EDGE_CASE_IDS, "stranger"]])


def parse_json_lines(process):
    return list(map(json.loads, process.stdout.splitlines()))


def read_csv_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_file_of_users_gets_the_same_results_as_the_server(shop_home, shop, users, tmp_path):
    only = tmp_path / "only.txt"
    only.write_text("\n".join([*list(ITEMS)[:40], "sold-out"]), encoding="utf-8")
    options = ["--top", 3, "--include-seen", "--explain", "--only", only, "--filter", "price>=4"]
    options += ["--filter=price!=5", "--boost=category=garden:50", "--max-per=category=2"]
    run = run_factorline(
        shop_home, "predict", "shop", users, *options, "--filter=category=toys", "--filter=category=garden"
    )
    body = {"top": 3, "include_seen": True, "explain": True, "only": list(ITEMS)[:40]}
    body["filter"] = {"price": {"min": 4, "not": 5}, "category": ["toys", "garden"]}
    body |= {"boost": [{"filter": {"category": "garden"}, "weight": 50}], "max_per": {"category": 2}}
    responses = {user: shop.post_model_request("recommend", user=user, **body) for user in [*EDGE_CASE_IDS, "stranger"]}
    assert parse_json_lines(run) == [
        {"id": user, "source": a["source"], "items": a["items"]} for user, a in responses.items()
    ]
    assert [len(line["items"]) for line in parse_json_lines(run)] == [3] * 7
    assert [ITEMS[item["id"]] for item in responses["stranger"]["items"]] == ["garden", "garden", "toys"]
    assert run.stderr.count("sold-out") == 1


def test_new_users_can_have_a_history_or_attributes(shop_home, tmp_path):
    rows = [{"user_id": "x", "history": "i6|i10", "club": ""}, {"user_id": "y", "history": "", "club": "toys club"}]
    out = tmp_path / "out.csv"
    run_factorline(shop_home, "predict", "shop", write_csv(tmp_path / "new.csv", rows), "--top", 2, "--out", out)
    actual_rows = [(row["id"], row["source"], row["rank"], ITEMS[row["item_id"]]) for row in read_csv_rows(out)]
    assert actual_rows == [
        (user, "personal", rank, name) for user, name in (("x", "garden"), ("y", "toys")) for rank in "12"
    ]


def test_a_file_of_pairs_gets_one_score_a_row(shop_home, shop, tmp_path):
    rows = [{"user_id": user, "item_id": item} for item in EDGE_CASE_IDS for user in EDGE_CASE_IDS]
    pairs = write_csv(tmp_path / "pairs.csv", [{"user_id": "7", "item_id": ""}, *rows])
    scores = shop.post_model_request("score", rows=rows)["scores"]
    assert parse_json_lines(run_factorline(shop_home, "predict", "shop", pairs)) == [
        {"score": score} for score in [None, *scores]
    ]
    out = tmp_path / "out.csv"
    run_factorline(shop_home, "predict", "shop", pairs, "--out", out)
    assert [row["score"] for row in read_csv_rows(out)] == ["", *map(str, scores)]


def test_invalid_input_gets_a_specific_error(shop_home, trained_home, users, tmp_path):
    pairs = shop_home.with_name("pairs.csv")
    items = shop_home.with_name("items.csv")
    for arguments, cause in [
        ([items], "no user column"),
        ([pairs, "--only", items], "--only has no use in scoring pairs"),
        ([users, "--threshold", 0.5], "--threshold has no use"),
        ([users, "--filter", "toys"], "COLUMN=VALUE"),
        ([users, "--filter", "colour=red"], "'colour'"),
        ([pairs, "--only", users, "--out", users], "overwrite the input"),
    ]:
        assert cause in run_factorline(shop_home, "predict", "shop", *arguments, status=1).stderr
    assert (
        "no use in labelling"
        in run_factorline(trained_home, "predict", "topics", users, "--include-seen", status=1).stderr
    )


def test_evaluate_distinguishes_preferences_from_their_opposite(shop_home, tmp_path):
    def measure_ndcg(rows):
        report = run_factorline(shop_home, "evaluate", "shop", write_csv(tmp_path / "test.csv", rows), "--json").stdout
        return json.loads(report)["metrics"]["known"]["ndcg@10"]

    trained = generate_pairs()[:800]
    new = [pair for pair in generate_pairs(seed=1)[:800] if pair not in trained]
    wrong = [
        pair | {"item_id": list_category_items("toys" if ITEMS[pair["item_id"]] != "toys" else "garden")[0]}
        for pair in new
    ]
    assert measure_ndcg(new) > 0.4 > 0.1 > measure_ndcg(wrong)


def test_the_columns_and_settings_of_a_log_can_be_named_and_are_inherited(tmp_path):
    log = [
        {
            "who": pair["user_id"],
            "what": pair["item_id"],
            "how": "buy",
            "when": f"{index % 12 + 1:02}/02/2024",
            "stars": 4 + index % 2,
        }
        for index, pair in enumerate(generate_pairs())
    ]
    home = tmp_path / "home"
    data = write_csv(tmp_path / "log.csv", log)
    config = tmp_path / "shop.toml"
    config.write_text('user_column = "who"\nmax_history = 9\n[event_weights]\nbuy = 1\n')
    options = {"item_column": "what", "event_column": "how", "time_column": "when", "time_format": "%d/%m/%Y"}
    options |= {"task": "recommend", "target": "stars", "half_life_days": 30, "max_history": 50}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    run_factorline(home, "train", "shop", data, "--config", config, "--event-weight", "buy=3", *flags)

    settings = json.loads((home / "models/shop/versions/1/manifest.json").read_text())["settings"]
    assert (options | {"user_column": "who", "event_weights": {"buy": 3}}).items() <= settings.items()
    ratings = [line["score"] for line in parse_json_lines(run_factorline(home, "predict", "shop", data))]
    assert len(ratings) == len(log)
    assert 3.5 < min(ratings) <= max(ratings) < 5.5
