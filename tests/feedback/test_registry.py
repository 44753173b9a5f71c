import asyncio

from factorline_service.db.tables import versions
from factorline_service.feedback.catalog_edits import put_entries
from factorline_service.feedback.ingestion import store_feedback, validate_feedback
from factorline_service.home import Home
from factorline_service.serving.registry import ModelRegistry


def test_a_model_whose_edits_cannot_be_applied_keeps_serving_and_recovers_at_the_next_edit(home):
    records = Home(home)
    registry = ModelRegistry(records)
    asyncio.run(registry.refresh_models())
    records.catalog.put_edits("topics", [{"id": "7", "colour": "red"}])
    asyncio.run(registry.refresh_models())
    assert "colour" in registry.load_failures["topics"].detail
    assert registry.served_models["topics"].model.label("flour")["results"][0]["labels"]

    put_entries(
        records, "topics", registry.served_models["topics"].model, [{"id": "7", "colour": None, "name": "Seven"}]
    )
    asyncio.run(registry.refresh_models())
    assert not registry.load_failures
    assert "Seven" in registry.served_models["topics"].model.labels.names


def test_clicks_need_no_new_model_and_those_that_a_version_learned_are_not_retained(shop_records):
    registry = ModelRegistry(shop_records)
    served = asyncio.run(registry.get_model("shop"))
    for user in ("early", "late"):
        store_feedback(shop_records, "shop", validate_feedback(served.model, [{"user_id": user, "item_id": "7"}]))
    asyncio.run(registry.refresh_models())
    assert registry.served_models["shop"] is served
    assert served.model.recommend("early")["source"] == "personal"

    inputs = shop_records.models.get_version("shop", 1).inputs | {
        "feedback": shop_records.feedback.get_last_position("shop") - 1
    }
    with shop_records.database.begin_write() as connection:
        connection.execute(versions.update().values(inputs=inputs))
    model = asyncio.run(ModelRegistry(shop_records).get_model("shop")).model
    assert [model.recommend(user)["source"] for user in ("early", "late")] == ["popular", "personal"]
