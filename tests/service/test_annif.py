"""Annif's API, through its unmodified client. The client's default address is a public host, so it always gets one."""

import shutil
from datetime import datetime

import pytest
import requests
from annif_client import AnnifClient

from support import (
    ADMIN_HEADERS,
    ADMIN_TOKEN,
    TOPICS,
    generate_documents,
    get_problem_detail,
    run_factorline,
    run_test_server,
)

BASE = "http://example.org/topic/"
URIS = {label: f"{BASE}{index}" for index, label in enumerate(TOPICS)}
SUGGEST = "/annif/v1/projects/topics/suggest"


@pytest.fixture(scope="module")
def library(tmp_path_factory, bills_home):
    """A server with a table model, and the project `topics` from an Annif folder corpus and a SKOS vocabulary."""
    directory = tmp_path_factory.mktemp("annif")
    corpus = directory / "corpus"
    corpus.mkdir()
    for row in generate_documents(400):
        (corpus / f"{row['id']}.txt").write_text(row["text"])
        (corpus / f"{row['id']}.tsv").write_text("".join(f"<{URIS[id]}>\tx\n" for id in row["labels"].split(";")))
    concepts = (
        f'<{uri}> a s:Concept ; s:prefLabel "on {label}"@en, "aihe"@fi' + ' ; s:notation "664"' * (label == "baking")
        for label, uri in URIS.items()
    )
    vocabulary = directory / "topics.ttl"
    vocabulary.write_text(
        "@prefix s: <http://www.w3.org/2004/02/skos/core#> .\n" + " .\n".join(concepts) + " .", encoding="utf-8"
    )
    home = shutil.copytree(bills_home, directory / "home")
    run_factorline(home, "train", "topics", corpus, "--labels", vocabulary, "--language", "en", "--dimensions", 32)
    with run_test_server(home) as server:
        yield server


@pytest.fixture
def connect(library, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return lambda login="": AnnifClient(api_base=f"http://{login}127.0.0.1:{library.base_url.port}/annif/v1/")


def test_label_models_are_projects(library, connect):
    client = connect()
    assert set(client.api_info) == {"title", "version"}
    (project,) = client.projects
    assert project == client.get_project("topics")
    assert datetime.fromisoformat(project.pop("modification_time")).tzinfo
    backend = {"backend_id": "factorline"}
    vocabulary = {"vocab_id": "topics", "languages": ["en", "fi"], "size": len(TOPICS), "loaded": True}
    assert project == {
        "project_id": "topics",
        "name": "topics",
        "language": "en",
        "backend": backend,
        "vocab": vocabulary,
        "vocab_language": "en",
        "is_trained": True,
        "metadata_fields": [],
    }
    assert library.get("/annif/v1/vocabs").json() == {"vocabs": [vocabulary]}
    for name in ("nothing", "bills"):
        with pytest.raises(ValueError, match=name):
            client.suggest(name, "flour")


def test_suggestions_equal_the_label_route_results(library, connect):
    client = connect()
    text = "flour & yeast + 100% dough, Åsa"
    hits = client.suggest("topics", text, limit=3)
    assert hits[0] | {"score": 0} == {"uri": URIS["baking"], "label": "on baking", "notation": "664", "score": 0}
    labels = library.post_label_texts(text, top=3)["results"][0]["labels"]
    assert [(hit["uri"], hit["score"]) for hit in hits] == [(label["id"], label["score"]) for label in labels]
    assert hits[1]["notation"] is None
    assert client.suggest("topics", text, threshold=hits[0]["score"]) == hits[:1]
    assert client.suggest("topics", text, limit=0) == client.suggest("topics", "") == []
    assert library.post(SUGGEST, files={"text": (None, text), "limit": (None, "3")}).json() == {"results": hits}
    documents = [{"text": text, "document_id": "007"}, {"text": ""}]
    assert client.suggest_batch("topics", documents, limit=3) == [
        {"results": hits, "document_id": "007"},
        {"results": [], "document_id": None},
    ]


def test_the_form_accepts_a_two_megabyte_text(connect):
    assert connect().suggest("topics", "mast keel rudder " * 130_000)[0]["uri"] == URIS["sailing"]


@pytest.mark.parametrize(
    ("path", "body", "expected_message"),
    [
        ("", {"data": {"limit": 1}}, "text"),
        ("", {"data": {"text": "a", "limit": -1}}, "limit"),
        ("", {"data": {"text": "a", "threshold": "nan"}}, "threshold"),
        ("", {"data": {"text": "a", "language": "sv"}}, "'en'"),
        ("-batch", {"json": {"documents": [{}]}}, "text"),
        ("-batch?limit=x", {"json": {"documents": []}}, "limit"),
    ],
)
def test_invalid_requests_get_400(library, path, body, expected_message):
    assert expected_message in get_problem_detail(library.post(SUGGEST + path, **body), 400)


def test_learning_needs_the_token_and_reaches_the_next_version(library, connect):
    documents = [{"text": f"sourdough starter {n}", "subjects": [{"uri": URIS["baking"]}]} for n in range(30)]
    with pytest.raises(requests.HTTPError, match="401"):
        connect().learn("topics", documents)
    client = connect(f"annif:{ADMIN_TOKEN}@")
    skipped = [{"text": "empty list", "subjects": []}, {"text": "no list"}, {"subjects": [{"uri": URIS["baking"]}]}]
    assert client.learn("topics", [*documents, *skipped]).status_code == 204
    invalid = [{"text": "a", "subjects": [{}]}]
    assert "uri" in get_problem_detail(
        library.post("/annif/v1/projects/topics/learn", json=invalid, headers=ADMIN_HEADERS), 400
    )
    job = library.wait_for_job(library.post_retrain())
    assert job["state"] == "succeeded", job
    assert library.get("/v1/models/topics").json()["report"]["training"]["documents"] == 430
    assert client.suggest("topics", "sourdough starter")[0]["uri"] == URIS["baking"]
