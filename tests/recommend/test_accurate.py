"""The accurate preset: a pretrained encoder reads the items' texts."""

import random

import pandas as pd
import pytest

from factorline_training.evaluation.split import hash_ids

TOPIC_WORDS = {
    "animals": "dog cat horse cow sheep goat lion tiger wolf bear rabbit monkey zebra camel otter fox deer pig",
    "tools": "hammer wrench screwdriver drill pliers chisel saw shovel axe clamp spanner trowel rake file vise mallet "
    "awl lathe hatchet grinder",
    "music": "violin cello flute trumpet piano guitar drum harp oboe clarinet banjo tuba organ trombone saxophone "
    "accordion viola ukulele bassoon harmonica",
}


def test_items_are_understood_though_their_titles_share_no_word(train):
    rng = random.Random(0)
    # Validation holds out the items whose ids hash highest. Each theme gets two of those.
    unused_ids = sorted(map(str, range(1000)), key=lambda id: hash_ids([id])[0])
    shelves = [
        {unused_ids.pop(-1 if index < 2 else 0): word for index, word in enumerate(words.split())}
        for words in TOPIC_WORDS.values()
    ]
    titles = {id: word for shelf in shelves for id, word in shelf.items()}
    pairs = [{"user_id": f"u{n}", "item_id": id} for n in range(300) for id in rng.sample(list(shelves[n % 3]), 6)]
    items = pd.DataFrame({"item_id": list(titles), "title": list(titles.values())})
    model = train(pd.DataFrame(pairs), items=items, preset="accurate", fine_tune=False, column_types={"title": "text"})
    assert model.requires_worker_thread
    assert model.report["training"]["weights"]["cold_meaning_gain"] > 0

    new_items = [{"id": word, "title": word} for word in ("elephant", "crowbar", "mandolin")]
    edited = model.edited(new_items)
    stepwise = model.edited([{"id": "blank"}]).edited(new_items).edited([{"id": "a blank"}])
    batched = model.edited([*new_items, {"id": "a blank"}, {"id": "blank"}])
    assert stepwise.recommend(history=[new_items[0]["id"]], top=500) == batched.recommend(
        history=[new_items[0]["id"]], top=500
    )
    for user, word in (("u0", "elephant"), ("u1", "crowbar"), ("u2", "mandolin")):
        request_response = model.recommend(
            user, only=[row["id"] for row in new_items], new_items=new_items, explain=True
        )
        assert request_response["items"][0]["id"] == word
        assert request_response["items"][0]["evidence"]["items"]
        assert edited.recommend(user, only=[row["id"] for row in new_items], explain=True) == request_response
    assert {int(user["id"][1:]) % 3 for user in model.audience({"title": "mandolin"})["users"]} == {2}
    assert edited.recommend(history=["mandolin"])["source"] == "personal"

    best = model.recommend("u0", top=5, include_seen=True)["items"]
    all_scores = model.score([{"user_id": "u0", "item_id": id} for id in titles])["scores"]
    assert [item["score"] for item in best] == pytest.approx(sorted(all_scores, reverse=True)[:5], abs=1e-4)


def test_without_a_text_column_it_is_the_fast_preset(train, shop):
    model = train(shop.pairs, items=shop.items[["item_id", "shelf"]], preset="accurate", epochs=1)
    assert not model.requires_worker_thread
    assert any("same as fast" in note for note in model.report["notes"])
