"""Feedback and catalogue edits over HTTP, through restarts, retrainings and rollbacks."""

import csv
import io
import json
from datetime import UTC, datetime

from factorline_service.feedback.online_model import load_online_model
from factorline_service.home import Home
from support import (
    ADMIN_HEADERS,
    get_problem_detail,
    list_category_items,
    run_factorline,
    run_test_server,
    wait_until,
    write_csv,
)


def post_feedback(server, model, *examples, key=None):
    headers = ADMIN_HEADERS | ({"Idempotency-Key": key} if key else {})
    return server.post(f"/v1/models/{model}/feedback", json={"examples": examples}, headers=headers)


def put_catalog_entries(server, model, *entries):
    return server.put(f"/admin/models/{model}/catalog", json={"entries": entries}, headers=ADMIN_HEADERS)


def get_feedback_export(server, model, **query):
    return server.get(f"/admin/models/{model}/feedback", params=query, headers=ADMIN_HEADERS).raise_for_status()


def get_top_items(server, user, top=100):
    return [item["id"] for item in server.post_model_request("recommend", user=user, top=top)["items"]]


def test_a_clicked_and_a_hidden_item_are_permanently_excluded_from_results(shop_copy):
    with run_test_server(shop_copy) as server, run_test_server(shop_copy) as other:
        first, second, *remaining_items = get_top_items(server, "007")
        assert post_feedback(server, "shop", {"user_id": "007", "item_id": first}, key="click").json()["stored"] == 1
        assert first not in get_top_items(server, "007")
        put_catalog_entries(
            server, "shop", {"id": second, "hidden": True}, {"id": "kite", "category": "toys"}
        ).raise_for_status()
        assert set(get_top_items(server, "007")) == {*remaining_items, "kite"}
        wait_until(lambda: get_top_items(other, "007") == get_top_items(server, "007"))

        post_feedback(
            other, "shop", *({"user_id": "newcomer", "item_id": id} for id in list_category_items("garden")[:3])
        ).raise_for_status()
        assert set(get_top_items(other, "newcomer", 5)) < set(list_category_items("garden"))
        listed = server.get("/v1/models/shop/catalog", params={"id": [first, second]}).json()["entries"]
        assert [(entry["id"], entry["name"][:4]) for entry in listed] == [(first, "tent")]
        assert server.get("/admin/models/shop/catalog", headers=ADMIN_HEADERS).json()["total"] == 81

    with run_test_server(shop_copy) as server:
        assert set(get_top_items(server, "007")) == {*remaining_items, "kite"}
        run_factorline(shop_copy, "train", "shop", "--force", "--epochs", 2)
        wait_until(lambda: server.post_model_request("recommend")["version"] == "2")
        assert set(get_top_items(server, "007")) == {*remaining_items, "kite"}
        trained = server.get("/v1/models/shop").json()["report"]["training"]
        assert (trained["users"], trained["items"], trained["pairs"]) == (401, 81, 3204)
        assert not load_online_model(Home(shop_copy), "shop").directory.overlay.segment_indices.size

        server.post_rollback("shop").raise_for_status()
        assert set(get_top_items(server, "007")) == {*remaining_items, "kite"}
        assert server.delete("/admin/models/shop/feedback?key=click", headers=ADMIN_HEADERS).json()["withdrawn"] == 1
        run_factorline(shop_copy, "catalog", "unhide", "shop", second)
        wait_until(lambda: set(get_top_items(server, "007")) == {first, second, *remaining_items, "kite"})

        server.delete("/admin/models/shop", headers=ADMIN_HEADERS).raise_for_status()
        wait_until(lambda: server.get("/v1/models/shop/recommend").status_code == 404)


def test_labels_are_renamed_hidden_and_added_and_one_is_learned_from_feedback(home, tmp_path):
    def get_label_names(server, text):
        return {label["id"]: label["name"] for label in server.post_label_texts(text, top=100)["results"][0]["labels"]}

    def heeds_edits(server):
        label_names = get_label_names(server, "flour dough keel")
        return label_names.get("baking") == "Bread" and "sailing" not in label_names and "chess" in label_names

    with run_test_server(home) as server:
        assert "colour" in get_problem_detail(
            put_catalog_entries(server, "topics", {"id": "x"}, {"id": "y", "colour": "red"}), 422
        )
        assert "x" not in get_label_names(server, "flour")
        entries = {"id": "baking", "name": "Bread"}, {"id": "sailing", "hidden": True}, {"id": "chess"}
        put_catalog_entries(server, "topics", *entries).raise_for_status()
        assert heeds_edits(server)
        assert [entry["id"] for entry in server.get("/v1/models/topics/catalog?q=7").json()["entries"]][:1] == ["7"]

        rows = [{"id": n, "text": f"rook gambit pawn {n}", "labels": ["chess"]} for n in range(40)]
        post_feedback(
            server, "topics", *rows, {"text": "yeast oven", "accepted": ["Bread"], "rejected": ["7"]}
        ).raise_for_status()
        reordered = write_csv(tmp_path / "names.csv", [{"id": id, "name": f"Old {id}"} for id in ("sailing", "baking")])
        run_factorline(home, "train", "topics", "--labels", reordered, "--force")
        wait_until(lambda: server.get_served_version() == "3")
        assert heeds_edits(server)
        assert next(iter(get_label_names(server, "a gambit with a rook"))) == "chess"
        server.post_rollback(version="1").raise_for_status()
        assert heeds_edits(server)
        put_catalog_entries(server, "topics", {"id": "baking", "name": None}).raise_for_status()
        assert get_label_names(server, "flour")["baking"] == "Topic baking"


def test_rows_are_stored_once_exported_withdrawn_and_learned(bills_copy, bills_home):
    rows = [
        {"customer": "=new", "product": "toys", "guests": 1 + n % 4, "total": 3.125 + 3 * (n % 4)} for n in range(60)
    ]
    with run_test_server(bills_copy) as server:
        assert server.post("/v1/models/bills/feedback", json={"examples": rows}).status_code == 401
        assert "Example 2" in get_problem_detail(post_feedback(server, "bills", rows[0], {"guests": 1}, key="a"), 422)
        assert not get_feedback_export(server, "bills").text
        assert [post_feedback(server, "bills", *rows, key="a").json()["repeated"] for _ in range(2)] == [False, True]
        assert "other examples" in get_problem_detail(post_feedback(server, "bills", rows[0], key="a"), 409)
        assert "no catalogue" in get_problem_detail(put_catalog_entries(server, "bills", {"id": "x"}), 422)

        between = datetime.now(UTC).isoformat()
        post_feedback(server, "bills", rows[0] | {"total": 1e6}, key="b").raise_for_status()
        lines = [json.loads(line) for line in get_feedback_export(server, "bills").text.splitlines()]
        assert [line["feedback_key"] for line in lines] == ["a"] * 60 + ["b"]
        assert lines[0].items() >= rows[0].items()
        (cells,) = csv.DictReader(
            io.StringIO(get_feedback_export(server, "bills", format="csv", key="b").content.decode("utf-8-sig"))
        )
        assert (cells["customer"], float(cells["total"])) == ("'=new", 1e6)

        assert "what to withdraw" in get_problem_detail(
            server.delete("/admin/models/bills/feedback", headers=ADMIN_HEADERS), 422
        )
        assert "withdrawn: 1." in run_factorline(bills_copy, "feedback", "withdraw", "bills", "--since", between).stdout
        assert post_feedback(server, "bills", rows[0] | {"total": 1e6}, key="b").json()["repeated"]
        assert run_factorline(bills_copy, "feedback", "export", "bills").stdout.count("\n") == 60

        # The new file has decimal commas, beside which 3.125 must not become 3125.
        commas = bills_copy.with_name("commas.csv")
        commas.write_bytes(bills_home.with_name("bills.csv").read_bytes().replace(b",", b";").replace(b".", b","))
        run_factorline(bills_copy, "train", "bills", commas, "--mode", "replace", "--force")
        response = wait_until(
            lambda: (
                (latest_response := server.post_model_request("score", "bills", rows=rows[1:2]))["version"] == "2"
                and latest_response
            )
        )
        assert abs(response["scores"][0] - 6.125) < 2
