"""A model of a log with times: order, baskets, repeats, and the rules that every route keeps."""

import random
import shutil

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

import factorline
import factorline_training
from factorline.artifacts.directory import VersionDirectory
from factorline.errors import InputError
from factorline.tasks.recommend.entities import IgnoredInputs
from factorline.tasks.recommend.erase import erase_users
from factorline.tasks.recommend.recent_events import RecentEvents
from factorline_service.api.schemas.scoring import RecommendRequest
from factorline_service.limits import MAX_HISTORY

EPISODE_COUNT = 40
STAPLE_COUNT = 10
PRIVATE_ITEMS = [f"private-{index}" for index in range(12)]
START_TIME = 1_700_000_000


def generate_events():
    """Viewers watch consecutive episodes, once each. Shoppers buy one staple again and again, with a matching pair."""
    rng = random.Random(0)
    rows = []
    for user in range(250):
        first_episode = rng.randrange(EPISODE_COUNT)
        for offset, hour in enumerate(sorted(rng.sample(range(2400), 8))):
            rows.append((f"viewer-{user}", f"episode-{(first_episode + offset) % EPISODE_COUNT}", hour))
    for user in range(150):
        for hour, size in zip(rng.sample(range(2400), 6), rng.sample(range(20), 6), strict=True):
            basket = [f"staple-{user % STAPLE_COUNT}", f"pot-{size}", f"lid-{size}"]
            rows += [(f"shopper-{user}", item, hour) for item in basket]
    rows += [("private", item, 100 + offset) for offset, item in enumerate([*PRIVATE_ITEMS, "episode-1"])]
    rows += [(f"decoy-{index}", f"decoy-{index}", 100) for index in range(2)]
    events = pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])
    return events.assign(timestamp=START_TIME + 3600 * events.timestamp)


def train_model(events, directory):
    item_ids = [*sorted(set(events.item_id)), "episode-unreleased"]
    items = pd.DataFrame({"item_id": item_ids, "kind": [id.split("-")[0] for id in item_ids]})
    return factorline_training.train(events, directory / "v", items=items, epochs=3)


@pytest.fixture(scope="module")
def events():
    return generate_events()


@pytest.fixture(scope="module")
def model(events, tmp_path_factory):
    return train_model(events, tmp_path_factory.mktemp("ordered"))


def list_ids(response):
    return [item["id"] for item in response["items"]]


def get_scores(response):
    return {item["id"]: item["score"] for item in response["items"]}


def attach_clicks(model, clicks):
    recent_events = RecentEvents(model.settings)
    for click in clicks:
        recent_events.add_event(click)
    return model.attach_events(recent_events)


def test_the_report_compares_both_stages(model):
    report = model.report["training"]["reranker"]
    assert report["kept"]
    assert report["ndcg@10"] > report["first_stage_ndcg@10"]


def test_a_stored_viewer_gets_the_episode_after_their_last(model, events):
    last_items = events[events.user_id.str.startswith("viewer")].groupby("user_id").item_id.last()
    responses = model.recommend_each([(user, None, None) for user in last_items.index], top=1)
    expected = [[f"episode-{(int(item.split('-')[1]) + 1) % EPISODE_COUNT}"] for item in last_items]
    assert np.mean([list_ids(response) == ids for response, ids in zip(responses, expected, strict=True)]) > 0.95


def test_a_posted_history_and_clicks_are_in_order(model):
    history = ["episode-5", "episode-25"]
    assert list_ids(model.recommend(history=history, top=1)) == ["episode-26"]
    assert list_ids(model.recommend(history=history[::-1], top=1)) == ["episode-6"]
    clicked = attach_clicks(model, [{"user_id": "new", "item_id": item} for item in history])
    assert clicked.recommend("new") == model.recommend(history=history)


def test_clicks_with_one_timestamp_have_no_order(model):
    clicks = [
        {"user_id": "new", "item_id": f"episode-{index}", "timestamp": "2026-01-01T00:00:00"} for index in (5, 25)
    ]
    assert attach_clicks(model, clicks).recommend("new") == attach_clicks(model, clicks[::-1]).recommend("new")


def test_a_retracted_click_leaves_the_sequence(model):
    clicks = [{"user_id": "new", "item_id": id} for id in ("episode-5", "episode-25")]
    retracted = attach_clicks(model, [*clicks, clicks[-1] | {"event": "dislike"}])
    assert retracted.recommend("new") == model.recommend(history=["episode-5"], exclude=["episode-25"])


def test_a_click_after_a_cancellation_does_not_restore_the_retracted_events(model):
    click = {"user_id": "shopper-4", "item_id": "staple-4"}
    clicked = attach_clicks(model, [click, click, click | {"event": "cancel"}, click])
    profile, _ = clicked.directory.build_profile("shopper-4", None, None, IgnoredInputs())
    assert np.count_nonzero(profile.events.items == model.directory.items["staple-4"]) == 1


def test_a_click_on_an_added_item_is_the_latest_event(model):
    edited = model.edited([{"id": "spare", "kind": "lid"}])
    history = ["episode-5", "spare"]
    clicked = attach_clicks(edited, [{"user_id": "new", "item_id": item} for item in history])
    assert clicked.recommend("new", explain=True) == edited.recommend(history=history, explain=True)
    scores = get_scores(edited.recommend(history=history, only=["episode-6"]))
    assert scores["episode-6"] < get_scores(edited.recommend(history=history[::-1], only=["episode-6"]))["episode-6"]
    assert len(edited.recommend("viewer-1", history=["spare"] * 40)["items"]) == 10


def test_a_posted_basket_gets_what_is_bought_with_it(model):
    for size in range(20):
        assert list_ids(model.recommend(history=["staple-3", f"pot-{size}"], top=1)) == [f"lid-{size}"]
        assert list_ids(model.recommend(history=[[f"pot-{size}", "staple-3"]], top=1)) == [f"lid-{size}"]


def test_a_nested_list_is_one_step_without_an_order(model):
    basket = ["episode-5", "unknown", "episode-25"]
    response = model.recommend(history=["pot-1", [], basket])
    assert response["ignored"] == ["item 'unknown'"]
    assert response == model.recommend(history=[["pot-1"], basket[::-1]])
    assert response != model.recommend(history=["pot-1", *basket])
    best = response["items"][0]
    assert model.score([{"history": ["pot-1", basket], "item_id": best["id"]}])["scores"] == [best["score"]]
    with pytest.raises(InputError, match="An id in history"):
        model.recommend(history=[[basket]])


def test_a_request_body_takes_nested_lists_up_to_the_limit_of_ids():
    assert RecommendRequest(history=["a", 1, ["b", 2]]).model_dump()["history"] == ["a", "1", ["b", "2"]]
    for history, location in (([1.5], (0,)), (["a", ["b", []]], (1, 1)), ([["a"] * MAX_HISTORY, "b"], ())):
        with pytest.raises(ValidationError) as error:
            RecommendRequest(history=history)
        assert [detail["loc"] for detail in error.value.errors()] == [("history", *location)]


def test_with_seen_items_a_staple_comes_first_and_a_watched_episode_does_not(model, events):
    for user in range(20):
        assert list_ids(model.recommend(f"shopper-{user}", top=1, include_seen=True)) == [f"staple-{user % 10}"]
        (best,) = list_ids(model.recommend(f"viewer-{user}", top=1, include_seen=True))
        assert best not in set(events.item_id[events.user_id == f"viewer-{user}"])


def test_evidence_names_the_latest_item_and_a_repeat_names_itself(model):
    (item,) = model.recommend(history=["episode-5", "episode-25"], top=1, explain=True)["items"]
    assert item["evidence"]["items"][0]["id"] == "episode-25"
    (item,) = model.recommend("shopper-4", top=1, include_seen=True, explain=True)["items"]
    assert item["evidence"]["items"][0]["id"] == item["id"]


def test_a_pair_has_one_score_in_every_route(model):
    edited = model.edited([{"id": "pilot", "kind": "episode"}, {"id": "pot-0", "hidden": True}])
    request_item = {"item_id": "spare", "kind": "lid"}
    for user in ("viewer-1", "shopper-1"):
        options = {"include_seen": True, "new_items": [request_item]}
        scores = get_scores(edited.recommend(user, top=500, **options))
        assert {"pilot", "spare", "episode-unreleased"} <= scores.keys()
        assert "pot-0" not in scores
        assert list(get_scores(edited.recommend(user, top=3, **options)).items()) == list(scores.items())[:3]
        assert get_scores(edited.recommend(user, filter={"kind": "lid"})).items() <= scores.items()
        rows = [{"user_id": user, **(request_item if id == "spare" else {"item_id": id})} for id in scores]
        assert edited.score(rows * 20)["scores"] == list(scores.values()) * 20
        for item in ("pilot", "private-3"):
            audience = {entry["id"]: entry["score"] for entry in edited.audience(item, top=500)["users"]}
            assert audience[user] == scores[item]


def test_a_boost_adds_to_the_second_stages_score(model):
    scores = get_scores(model.recommend("viewer-1", top=500))
    expected = {id: score + 30 * id.startswith("lid") for id, score in scores.items()}
    boosted = get_scores(model.recommend("viewer-1", top=21, boost=[{"filter": {"kind": "lid"}, "weight": 30}]))
    assert boosted == pytest.approx({id: expected[id] for id in sorted(expected, key=expected.get)[-21:]}, abs=1e-4)


def test_profiles_without_events_keep_the_first_stage(model):
    assert model.recommend("nobody")["source"] == "popular"
    edited = model.edited([{"id": "pilot", "kind": "episode"}])
    assert all(id.startswith("episode") for id in list_ids(edited.recommend(history=["pilot"], top=3)))


@pytest.mark.parametrize("history", [PRIVATE_ITEMS[:3], ["decoy-0", "decoy-1", "private-2"]], ids=["alone", "tied"])
def test_the_start_of_one_users_sequence_does_not_reveal_its_continuation(model, history):
    scores = get_scores(model.recommend(history=history, only=PRIVATE_ITEMS[3:]))
    assert scores["private-3"] == pytest.approx(scores["private-11"], abs=0.2)


def test_an_erased_user_is_gone_from_every_signal(model, tmp_path):
    path = shutil.copytree(model.version_directory.path, tmp_path / "v")
    assert erase_users(VersionDirectory(path), "private".__eq__)
    erased = factorline.load(path)
    signals = erased.scorer.signals
    private_items = [erased.directory.items[id] for id in PRIVATE_ITEMS]
    for stored_items in (signals.sequences.items, signals.transitions.indices, signals.sessions.padded_items):
        assert not np.isin(private_items, stored_items).any()
    assert list_ids(erased.recommend(history=["episode-5"], top=1)) == ["episode-6"]

    assert erase_users(VersionDirectory(path), bool)
    assert len(factorline.load(path).recommend(history=["episode-5"])["items"]) == 10


def test_shuffled_rows_give_the_same_model(model, events, tmp_path):
    shuffled = train_model(events.sample(frac=1, random_state=0), tmp_path)
    requests = [("shopper-1", None, None), ("viewer-1", None, None), (None, ["pot-1"], None)]
    assert shuffled.recommend_each(requests) == model.recommend_each(requests)


def test_the_second_stage_is_dropped_if_times_tell_nothing(shop, train):
    times = START_TIME + np.random.default_rng(0).integers(10**7, size=len(shop.pairs))
    model = train(shop.pairs.assign(timestamp=times), epochs=5)
    assert not model.report["training"]["reranker"]["kept"]
    assert not model.version_directory.has_component("sequences")
    assert model.recommend(history=["space-1", "crime-1"]) == model.recommend(history=["crime-1", "space-1"])


@pytest.mark.parametrize("surge_start", [0.91, 0.96], ids=["whole period", "later half"])
def test_the_report_does_not_know_the_validation_periods_bestsellers_in_advance(train, surge_start):
    rng = np.random.default_rng(0)
    shares = 1 / np.arange(10, 210)
    times = rng.random(12_000)
    items = rng.choice(len(shares), len(times), p=shares / shares.sum())
    is_surge = (times > surge_start) & (rng.random(len(times)) < 0.5)
    items[is_surge] = rng.choice([25, 26, 27], is_surge.sum())
    timestamps = START_TIME + (times * 10**7).astype(int)
    events = pd.DataFrame({"user_id": np.arange(len(times)) % 600, "item_id": items, "timestamp": timestamps})
    report = train(events, epochs=3).report
    assert "reranker" in report["training"]
    assert report["baselines"]["bestsellers"]["difference"] < 0.03
