"""What is tested in depth on one machine, run once through two replicas in each set-up."""

import orjson
import pytest

from support import ADMIN_HEADERS, list_category_items, run_factorline, wait_until


@pytest.mark.long
def test_a_restored_shop_learns_forgets_and_retrains_on_every_replica(deployment, shop_home, tmp_path):
    run_factorline(shop_home, "backup", tmp_path / "shop.zip")
    deployment.run_cli_command("restore", tmp_path / "shop.zip")
    first_server, _ = deployment.start_server_and_runner()
    second_server = deployment.start_api_server(machine="second")

    def send_admin_request(method, path, **body):
        response = first_server.request(method, f"/admin/{path}", headers=ADMIN_HEADERS, json=body or None)
        assert response.is_success, response.text
        return response

    def get_recommendations(user):
        response = second_server.post_model_request("recommend", user=user, top=80)
        return response["source"], [item["id"] for item in response["items"]]

    key = send_admin_request("POST", "keys", name="till", scope="feedback").json()
    key_headers = {"Authorization": f"Bearer {key['token']}", "Idempotency-Key": "first"}
    unusual_user_id = "new\u2028 user " + "".join(map(chr, range(0x4E00, 0x4E00 + 900)))
    clicks = {"examples": [{"user_id": unusual_user_id, "item_id": item} for item in list_category_items("toys")[:3]]}
    sent = [
        server.post("/v1/models/shop/feedback", headers=key_headers, json=clicks)
        for server in (first_server, second_server)
    ]
    assert [response.raise_for_status().json()["repeated"] for response in sent] == [False, True]
    wait_until(lambda: get_recommendations(unusual_user_id)[0] == "personal")
    send_admin_request("DELETE", f"keys/{key['id']}")
    wait_until(
        lambda: second_server.post("/v1/models/shop/feedback", headers=key_headers, json=clicks).status_code == 401
    )

    hidden = get_recommendations(unusual_user_id)[1][0]
    send_admin_request("PUT", "models/shop/catalog", entries=[{"id": hidden, "hidden": True}])
    wait_until(lambda: hidden not in get_recommendations(unusual_user_id)[1])

    assert get_recommendations("u77")[0] == "personal"
    send_admin_request("POST", "models/shop/forget", users=["u77"], retrain=False)
    wait_until(lambda: get_recommendations("u77")[0] == "popular")

    send_admin_request("PUT", "models/shop/schedule", after_examples=1)
    second_server.post("/v1/models/shop/feedback", headers=ADMIN_HEADERS, json=clicks).raise_for_status()
    job = wait_until(lambda: next((job for job in first_server.list_job_records() if job["version"] != "1"), None))
    assert first_server.wait_for_job(job["job"])["version"] == "2", first_server.get_job_record(job["job"])
    for version in ("2", "1"):
        send_admin_request("POST", "models/shop/promote", version=version)
        wait_until(lambda: second_server.post_model_request("recommend", user=unusual_user_id)["version"] == version)  # noqa: B023
        assert (get_recommendations("u77")[0], get_recommendations(unusual_user_id)[0]) == ("popular", "personal")
        assert hidden not in get_recommendations(unusual_user_id)[1]

    exported = send_admin_request("GET", "models/shop/feedback").content.split(b"\n")[:-1]
    assert [orjson.loads(line)["user_id"] for line in exported] == [unusual_user_id] * 6
    storage = deployment.home.storage

    def read_stored_data():
        return b"".join(
            storage.files.get_file(key).read_bytes() for key in storage.files.list_keys("models/shop/data", 2)
        )

    wait_until(lambda: len(storage.files.list_keys("models/shop/data", 2)) == 3)
    assert b"u76" in read_stored_data()
    assert b"u77" not in read_stored_data()

    send_admin_request("DELETE", "models/shop")
    wait_until(lambda: second_server.get("/v1/models/shop").status_code == 404)
    wait_until(lambda: not storage.files.list_keys("models", 3))
