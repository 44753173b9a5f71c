"""Names in several languages, hierarchies, and a request's filters."""

import numpy as np
import pandas as pd
import pytest

import factorline_training
from factorline.errors import InputError
from factorline.io.label_file import read_catalog
from factorline.settings import ReaderOptions
from support import get_problem_detail, run_factorline, run_test_server

VOCABULARY = """
@prefix skos: <http://www.w3.org/2004/02/skos/core#> . @prefix : <urn:> .
:it a skos:Concept; skos:prefLabel "computing"@en, "Informatik"@de; skos:narrower :code .
:code a skos:Concept; skos:prefLabel "programming"@en, "Programmierung"@de-DE .
:py a skos:Concept; skos:prefLabel "Python"@en; skos:broader :code; skos:related :books .
:books a skos:Concept; skos:prefLabel "accounting"@en, "Buchhaltung"@de; skos:altLabel "Rechnungswesen"@de .
:care a skos:Concept; skos:prefLabel "nursing"@en, "Krankenpflege"@de, "soins infirmiers"@fr .
"""


@pytest.fixture(scope="module")
def vocabulary_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("vocabulary") / "skills.ttl"
    path.write_text(VOCABULARY)
    return path


@pytest.fixture(scope="module")
def model(vocabulary_file):
    directory = vocabulary_file.parent / "version"
    return factorline_training.train(None, directory, labels=vocabulary_file, language="en", preset="fast")


def get_labels(model, text, **options):
    return {label["id"]: label for label in model.label([text], **options)["results"][0]["labels"]}


def test_skos_relations_and_translations_are_read(vocabulary_file):
    entries = {entry.id: entry for entry in read_catalog(vocabulary_file, ReaderOptions(language="en"))}
    assert (entries["urn:py"].broader, entries["urn:code"].broader) == (("urn:code",), ("urn:it",))
    assert entries["urn:books"].related == ("urn:py",)
    assert entries["urn:books"].translations == {"de": ("Buchhaltung", "Rechnungswesen")}


def test_a_table_has_parents_and_translations():
    rows = [("1", "Tools, small", "Werkzeug", ""), ("2", "Saw", "Säge", "Tools, small"), ("3", "Axe", "", "1; Weapons")]
    frame = pd.DataFrame(rows, columns=["label_id", "name", "name_de", "parent"])
    entries = read_catalog(frame, ReaderOptions())
    assert [entry.broader for entry in entries] == [(), ("1",), ("1", "Weapons")]
    assert [entry.translations for entry in entries] == [{"de": ("Werkzeug",)}, {"de": ("Säge",)}, {}]


@pytest.mark.parametrize("text", ["Wir suchen Hilfe in der Buchhaltung", "Stelle im Rechnungswesen"])
def test_names_in_every_language_match(model, text):
    for candidate in (model, model.edited([{"id": "urn:books", "name": "bookkeeping", "synonyms": []}])):
        label = get_labels(candidate, text)["urn:books"]
        assert label["mentioned"]
        assert label["score"] > model.threshold


def test_an_answer_names_labels_in_the_requested_language(model):
    labels = get_labels(model, "Python accounting", language="de-AT")
    assert [labels[id]["name"] for id in ("urn:books", "urn:code", "urn:py")] == [
        "Buchhaltung",
        "Programmierung",
        "Python",
    ]
    assert get_labels(model, "accounting", language="EN")["urn:books"]["name"] == "accounting"
    with pytest.raises(InputError, match=r"no names in 'fi'.* 'en', 'de', 'fr'"):
        model.label("accounting", language="fi")


def test_a_named_label_raises_its_parent(model):
    labels = get_labels(model, "Python developer")
    assert labels["urn:py"]["score"] > labels["urn:code"]["score"] > 10 * labels["urn:care"]["score"]
    assert not labels["urn:code"]["mentioned"]
    assert model.entries(["urn:py"])[0]["broader"] == ["urn:code"]


@pytest.mark.parametrize(
    ("filters", "expected_ids"),
    [
        ({"only": ["urn:care", "urn:it"]}, ["urn:care", "urn:it"]),
        ({"exclude": ["urn:py", "urn:it"]}, ["urn:books", "urn:care", "urn:code"]),
        ({"only_under": ["urn:it"]}, ["urn:code", "urn:it", "urn:py"]),
        ({"only_under": ["urn:it"], "only": ["urn:care"], "exclude_under": ["urn:code"]}, ["urn:care", "urn:it"]),
        ({"only": []}, []),
    ],
)
def test_filters_select_labels_and_change_no_score(model, filters, expected_ids):
    all_labels = get_labels(model, "Python accounting")
    assert get_labels(model, "Python accounting", **filters) == {id: all_labels[id] for id in expected_ids}


def test_a_filter_reaches_past_the_best_labels_and_names_unknown_ids(jobs):
    last = list(get_labels(jobs, "Python developer", top=1000).values())[-1]
    answer = jobs.label(["Python developer"], top=1, only=[last["id"], "missing"])
    assert (answer["results"][0]["labels"], answer["ignored"]) == ([last], ["label 'missing'"])
    with pytest.raises(InputError, match="list of ids"):
        jobs.label("Python", exclude="python")


def test_a_rare_label_learns_from_its_siblings(train):
    """Each family has a frequent label and a label with one example, whose text lacks the family's words."""
    random = np.random.default_rng(0)
    families = range(12)
    rows = [{"text": f"rare{family}", "labels": f"r{family}"} for family in families]
    for family in random.choice(families, 1400):
        rows.append({"text": f"family{family} n{random.integers(300)}", "labels": f"f{family}"})
    catalog = pd.DataFrame([{"id": f"{kind}{n}", "parent": f"group {n}"} for kind in "fr" for n in families])

    def count_correct_rare_labels(model):
        answer = model.label([f"family{family}" for family in families], top=1, only=[f"r{n}" for n in families])
        return sum(result["labels"][0]["id"] == f"r{n}" for n, result in enumerate(answer["results"]))

    assert count_correct_rare_labels(train(pd.DataFrame(rows), labels=catalog)) >= 11
    assert count_correct_rare_labels(train(pd.DataFrame(rows), labels=catalog[["id"]])) <= 6


def test_the_routes_take_the_same_options(model, vocabulary_file, tmp_path):
    run_factorline(tmp_path, "train", "m", "--labels", vocabulary_file, "--language", "en", "--preset", "fast")
    options = {"language": "de", "only_under": ["urn:it"], "exclude": ["urn:py", "missing"]}
    documents = [{"text": "Python accounting"}]
    with run_test_server(tmp_path) as server:
        answer = server.post_model_request("label", model="m", documents=documents, **options)
        assert model.label(documents, **options).items() <= answer.items()
        assert (
            server.post_model_request("embed", model="m", documents=documents)["vectors"]
            == model.embed(documents)["vectors"]
        )
        response = server.post("/v1/models/m/label", json={"documents": documents, "language": "fi"})
        assert "no names in 'fi'" in get_problem_detail(response, 422)
        suggestions = server.post("/annif/v1/projects/m/suggest", data={"text": "nursing", "language": "fr"}).json()
        assert suggestions["results"][0]["label"] == "soins infirmiers"
