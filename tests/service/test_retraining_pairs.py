import pytest

from support import (
    ADMIN_HEADERS,
    USERS,
    generate_pairs,
    get_problem_detail,
    list_category_items,
    run_test_server,
    write_csv,
    write_shop_files,
)


@pytest.mark.long
def test_a_recommender_is_created_from_an_upload_and_inherits_its_tables(tmp_path):
    pairs, items, users = write_shop_files(tmp_path)
    log = [{"who": p["user_id"], "item_id": p["item_id"], "event": "buy"} for p in generate_pairs()]
    write_csv(pairs, [*log, {"who": "u8", "item_id": "i9", "event": "view"}])
    files = {
        role: (path.name, path.read_bytes()) for role, path in {"data": pairs, "items": items, "users": users}.items()
    }
    form = {"user_column": "who", "event_weights": ["buy=5", "view=0"], "max_history": "50"}
    with run_test_server(tmp_path / "home") as server:
        job = server.wait_for_job(server.post_retrain("shop", files=files, data=form))
        assert job["state"] == "succeeded", job
        settings = server.get("/v1/models/shop", headers=ADMIN_HEADERS).json()["settings"]
        assert (settings["event_weights"], settings["max_history"]) == ({"buy": 5, "view": 0}, 50)
        page = server.post_model_request("recommend", user="u8", top=1000)["items"]
        assert page[0]["id"] in list_category_items(USERS["u8"])
        assert "i9" not in [item["id"] for item in page]

        job = server.wait_for_job(server.post_retrain("shop", files={"event_weights": (None, '{"buy": 2, "view": 1}')}))
        assert job["state"] == "succeeded", job
        assert server.list_served_files("shop") == ["pairs.csv", "items.csv", "users.csv"]
        assert server.get("/v1/models/shop", headers=ADMIN_HEADERS).json()["settings"]["event_weights"] == {
            "buy": 2,
            "view": 1,
        }
        assert server.post_model_request("recommend", filter={"category": "toys"})["version"] == "2"


def test_a_bad_entry_of_a_mapping_is_refused_at_once(shop):
    for field, value, expected_message in [
        ("event_weights", "buy", "TYPE=WEIGHT"),
        ("event_weights", "buy=-1", "event_weights.buy"),
        ("column_types", "age=big", "column_types.age"),
        ("items", "items.csv", "uploaded file"),
    ]:
        assert expected_message in get_problem_detail(
            shop.post("/admin/models/shop/retrain", headers=ADMIN_HEADERS, data={field: value}), 422
        )
