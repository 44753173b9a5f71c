"""`--model mf` and `--interaction weighted` in the tasks with candidates, through the command, Python and HTTP."""

import numpy as np
import pytest

import factorline
from support import USERS, list_category_items, run_factorline, run_test_server, wait_until

OPTIONS = {"mf": ["--model=mf"], "weighted": ["--interaction=weighted", "--non-negative"]}
DOCUMENT = {"title": "dough and yeast", "abstract": "we need someone with an oven"}


@pytest.fixture(scope="module")
def choices_home(tmp_path_factory):
    return tmp_path_factory.mktemp("choices") / "home"


@pytest.fixture(scope="module")
def choices_server(choices_home):
    with run_test_server(choices_home) as server:
        yield server


@pytest.fixture
def train_choice(choices_home, choices_server, training_arguments):
    """Train a model with the command, wait until it is served, and return it loaded."""

    def train_model(task, choice):
        name = f"{task}-{choice}"
        run_factorline(choices_home, "train", name, *training_arguments[task], *OPTIONS[choice], "--dimensions=16")
        wait_until(lambda: choices_server.get(f"/v1/models/{name}").status_code == 200)
        (manifest_path,) = choices_home.glob(f"models/{name}/**/manifest.json")
        return factorline.load(manifest_path.parent)

    return train_model


def get_scores(entries):
    return {entry["id"]: entry["score"] for entry in entries}


@pytest.mark.parametrize("choice", OPTIONS)
def test_labeller(choice, train_choice, choices_server):
    model = train_choice("label", choice)
    assert model.report["metrics"]["ndcg@5"] > 0.95
    for document in (DOCUMENT, {"text": " ".join(DOCUMENT.values())}):
        labels = model.label([document], explain=True)["results"][0]["labels"]
        assert labels[0]["id"] == "baking"
        assert labels[0]["evidence"][0]["text"] in ("dough", "yeast", "oven")
        response = choices_server.post_model_request("label", f"label-{choice}", documents=[document])
        assert get_scores(response["results"][0]["labels"]) == pytest.approx(get_scores(labels), abs=1e-4)
    edited_model = model.edited([{"id": "new", "name": "keel and rudder"}])
    assert edited_model.similar("new")["items"][0]["id"] == "sailing"

    if choice == "mf":
        assert not model.scorer.interaction.sparse_weights.any()
        assert model.scorer.field_encoder is None
        return
    pair_weights = {tuple(pair["groups"]): pair["weight"] for pair in model.report["training"]["group_weights"]}
    assert set(pair_weights) == {(query, label) for query in ("text", "title", "abstract") for label in ("id", "name")}
    assert len(set(pair_weights.values())) == 6
    assert min(pair_weights.values()) >= 0


@pytest.mark.parametrize("choice", OPTIONS)
def test_recommender(choice, train_choice, choices_server):
    model = train_choice("recommend", choice)
    items = model.recommend("u8", top=5, explain=True)["items"]
    assert set(get_scores(items)) <= set(list_category_items(USERS["u8"]))
    response = choices_server.post_model_request("recommend", f"recommend-{choice}", user="u8", top=5)
    assert get_scores(response["items"]) == pytest.approx(get_scores(items), abs=1e-4)
    filtered_items = model.recommend("u8", top=3, filter={"category": "toys"})["items"]
    assert set(get_scores(filtered_items)) <= set(list_category_items("toys"))

    if choice == "weighted":
        pairs = model.report["training"]["group_weights"]
        assert [pair["groups"] for pair in pairs] == [["user", "item"], ["user", "attributes"]]
        assert pairs[0]["weight"] != pairs[1]["weight"]
        return
    # The score is the dot product of the history's vector with the item's, plus the item's bias, and nothing else.
    scorer = model.scorer
    item_ids = model.version_directory.read_json("ids")["items"]
    history_index, item_index = (item_ids.index(item_id) for item_id in list_category_items("toys")[:2])
    history_sum = scorer.embedding.rows[history_index] * scorer.embedding.scales[history_index]
    query = scorer.weights.temperature * history_sum / np.hypot(np.linalg.norm(history_sum), 0.3)
    row = {"history": [item_ids[history_index]], "item_id": item_ids[item_index]}
    expected_score = np.append(query, 1) @ scorer.index.vectors[item_index]
    assert model.score([row])["scores"] == pytest.approx([expected_score], abs=1e-3)
