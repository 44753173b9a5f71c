"""Labellers with several text fields and with feature columns."""

import json

import numpy as np
import pandas as pd
import pytest

import factorline
import factorline_training
from factorline.errors import InputError
from factorline.io.examples import read_examples
from factorline.io.labels import LabelIdResolver
from factorline.job_config import TrainingJobConfig
from factorline.settings import ReaderOptions, Settings
from factorline.tasks.label.documents import DocumentSchema
from factorline_training.tasks.label.feedback import apply_feedback
from ticket_data import TEAMS_BY_DEPARTMENT, compute_precision_at_1, generate_tickets

TOPIC_WORDS = {"ovens": "flour yeast crust", "boats": "keel mast rudder", "chess": "rook pawn gambit"}
CITIES = ["paris", "oslo", "lima", "cairo"]


def generate_trips(row_count, seed):
    """Both fields hold a city, and only the one in `origin` is the label. The joined text cannot tell which it is."""
    random = np.random.default_rng(seed)
    pairs = [random.choice(CITIES, 2, replace=False) for _ in range(row_count)]
    return [
        {"origin": f"{origin} gate{random.integers(300)}", "destination": destination, "labels": f"hub-{origin[::-1]}"}
        for origin, destination in pairs
    ]


def generate_redundant_rows(row_count, seed):
    """One word of the text reveals the label, and so does the column `shelf`."""
    random = np.random.default_rng(seed)
    rows = []
    for topic in random.choice(list(TOPIC_WORDS), row_count):
        filler = " ".join(f"w{number}" for number in random.integers(200, size=8))
        word = random.choice(TOPIC_WORDS[topic].split())
        rows.append(
            {"title": f"w{random.integers(200)}", "body": f"{filler} {word}", "shelf": topic, "labels": topic[::-1]}
        )
    return rows


def get_top_scores(model, document):
    return [(label["id"], label["score"]) for label in model.label([document])["results"][0]["labels"]]


def evaluate_rows(model, rows):
    return compute_precision_at_1(model.label(rows)["results"], rows)


@pytest.fixture(scope="module")
def tickets(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("tickets") / "version"
    return factorline_training.train(pd.DataFrame(generate_tickets(600, 0)), output_directory, feature_columns=["dept"])


@pytest.fixture(scope="module")
def trips(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("trips") / "version"
    frame = pd.DataFrame(generate_trips(600, 0))
    return factorline_training.train(frame, output_directory, text_columns=["origin", "destination"])


def test_a_feature_column_that_decides_the_label_is_learned(tickets):
    rows = generate_tickets(200, 1)
    assert tickets.report["metrics"]["p@1"] > 0.95
    assert evaluate_rows(tickets, rows) > 0.95
    assert factorline_training.evaluate(tickets, pd.DataFrame(rows))["metrics"]["p@1"] > 0.95
    assert evaluate_rows(tickets, [{**row, "dept": None} for row in rows]) < 0.6


def test_missing_blank_and_unseen_values_score_as_the_text_alone(tickets):
    text = generate_tickets(1, 1)[0]["text"]
    expected_ids, expected_scores = zip(*get_top_scores(tickets, text), strict=True)
    for fields in ({}, {"dept": ""}, {"dept": None}, {"dept": float("nan")}, {"dept": "catering"}):
        ids, scores = zip(*get_top_scores(tickets, {"text": text, **fields}), strict=True)
        assert ids == expected_ids
        assert scores == pytest.approx(expected_scores, abs=1e-5)


def test_a_feature_value_without_a_text_is_labelled(tickets):
    results = tickets.label([{"Dept": "Sales"}, {"id": "blank"}], explain=True)["results"]
    assert results[0]["labels"][0]["id"] == TEAMS_BY_DEPARTMENT["sales"]
    assert results[0]["labels"][0]["score"] > 0.5
    assert results[1] == {"id": "blank", "labels": []}


def test_unused_fields_and_unseen_values_are_named(tickets, jobs):
    documents = [{"id": "1", "text": "help", "dept": "catering"}, {"text": "help", "dept": "sales", "floor": 3}]
    assert sorted(tickets.label(documents)["ignored"]) == ["column 'floor'", "dept: 'catering'"]
    assert jobs.label(documents)["ignored"] == ["column 'dept'", "column 'floor'"]
    assert jobs.label([{"id": "1", "text": "help"}])["ignored"] == []


def test_a_value_of_the_wrong_type_names_its_document(tickets, trips, jobs):
    with pytest.raises(InputError, match=r"Document 2: .* in column 'dept' is not a single value"):
        tickets.label(["help", {"text": "help", "dept": ["sales", "legal"]}])
    with pytest.raises(InputError, match="Document 1: 'origin' must be a string or a number"):
        trips.label([{"origin": ["oslo"]}])
    with pytest.raises(InputError, match="Document 1 has no text"):
        jobs.label([{"title": "help"}])


def test_a_word_means_different_things_in_two_fields(trips):
    rows = generate_trips(200, 1)
    assert evaluate_rows(trips, rows) > 0.95
    assert factorline_training.evaluate(trips, pd.DataFrame(rows))["metrics"]["p@1"] > 0.95
    assert get_top_scores(trips, {"origin": "oslo"}) == get_top_scores(trips, {"origin": "oslo", "destination": ""})


def test_scores_do_not_depend_on_the_other_documents_or_on_edits(trips):
    documents = [*generate_trips(3, 2), "oslo lima", {"destination": "cairo"}]
    results = trips.label(documents)["results"]
    for document, result in zip(documents, results, strict=True):
        scores = [score for _, score in get_top_scores(trips, document)]
        assert scores == pytest.approx([label["score"] for label in result["labels"]], abs=1e-5)
    edited = trips.edited([{"id": "hub-olso", "name": "Northern hub"}])
    assert get_top_scores(edited, {"origin": "oslo", "destination": "lima"})[0][0] == "hub-olso"


def test_the_evidence_of_all_fields_adds_up_to_the_dot_product(trips):
    record = {"origin": "oslo", "destination": "lima"}
    text = "oslo\nlima"
    best = trips.label([record], top=1, explain=True)["results"][0]["labels"][0]
    assert best["evidence"][0]["text"] == "oslo"
    assert all(text[span["start"] : span["end"]] == span["text"] for span in best["evidence"])

    best = trips.label([{"origin": "oslo"}], top=1, explain=True)["results"][0]["labels"][0]
    query = trips.scorer.encode_batch(["oslo"], records=[{"origin": "oslo"}]).queries[0]
    dot_product = trips.scorer.index.vectors[trips.labels.ids.index(best["id"]), :-1] @ query
    assert [span["weight"] for span in best["evidence"]] == pytest.approx([dot_product], abs=2e-3)


def test_the_explanation_names_fields_and_feature_columns(trips, tickets):
    best = trips.label([{"destination": "lima", "origin": "oslo"}], top=1, explain=True)["results"][0]["labels"][0]
    assert (best["evidence"][0]["text"], best["evidence"][0]["field"]) == ("oslo", "origin")
    assert "contributions" not in best

    best = tickets.label([{"dept": "legal"}], top=1, explain=True)["results"][0]["labels"][0]
    query = tickets.scorer.encode_batch([""], records=[{"dept": "legal"}]).queries[0]
    dot_product = tickets.scorer.index.vectors[tickets.labels.ids.index(best["id"]), :-1] @ query
    assert best["contributions"] == {"dept": pytest.approx(dot_product, abs=2e-3)}


def test_a_text_without_the_deciding_column_gets_no_confident_label(tickets):
    results = tickets.label([row["text"] for row in generate_tickets(200, 1)], top=1)["results"]
    assert np.mean([result["labels"][0]["score"] for result in results]) < 0.6


def test_annif_metadata_is_read_as_columns(tmp_path):
    documents = [
        {"text": "one", "metadata": {"Dept": "sales", "subject": "x"}, "subjects": [{"uri": "urn:a"}]},
        {"text": "two", "subjects": [{"uri": "urn:b"}]},
    ]
    (tmp_path / "corpus.jsonl").write_text("\n".join(map(json.dumps, documents)))
    (tmp_path / "corpus").mkdir()
    for index, document in enumerate(documents):
        (tmp_path / "corpus" / f"{index}.json").write_text(json.dumps(document))
    for name in ("corpus.jsonl", "corpus"):
        examples = read_examples([tmp_path / name], ReaderOptions(feature_columns=("dept",)))
        assert examples.records == [{"text": "one", "Dept": "sales"}, {"text": "two"}]
        assert examples.labels == [["urn:a"], ["urn:b"]]


def test_the_joined_text_alone_is_as_accurate_as_without_fields(train):
    def join_fields(rows):
        return [{"text": f"{row['title']}\n{row['body']}", "labels": row["labels"]} for row in rows]

    rows = generate_redundant_rows(600, 0)
    test_rows = join_fields(generate_redundant_rows(300, 1))
    plain = train(pd.DataFrame(join_fields(rows)))
    with_fields = train(pd.DataFrame(rows), feature_columns=["shelf"])
    assert plain.scorer.field_encoder is None
    assert with_fields.schema == DocumentSchema(["title", "body"], ["shelf"])
    assert evaluate_rows(with_fields, test_rows) >= evaluate_rows(plain, test_rows) - 0.01 > 0.9


def test_each_type_of_feature_column_can_decide_a_label(train):
    def generate_rows(row_count, seed):
        random = np.random.default_rng(seed)
        rows = []
        for _ in range(row_count):
            signs = random.integers(2, size=4)
            labels = [f"{name}-{sign}" for name, sign in zip(("number", "set", "date", "vector"), signs, strict=True)]
            row = {
                "text": f"note w{random.integers(1000)}",
                "price": round(random.uniform(1, 40) + 60 * signs[0], 2),
                "flags": ["red" if signs[1] else "blue", f"shade{random.integers(3)}"],
                "opened": f"{2001 + 20 * signs[2]}-{random.integers(1, 13):02}-{random.integers(1, 28):02}",
                "position": random.normal(2 * signs[3] - 1, 0.3, size=8).round(3).tolist(),
            }
            rows.append({**row, "labels": labels})
        return rows

    model = train(pd.DataFrame(generate_rows(800, 0)), feature_columns=["price", "flags", "opened", "position"])
    columns = model.scorer.field_encoder.featurizer.pipeline.schema.columns
    assert [column.type for column in columns.values()] == ["number", "set", "date", "vector"]
    rows = generate_rows(100, 1)
    results = model.label(rows, top=4)["results"]
    is_exact = [
        {label["id"] for label in result["labels"]} == set(row["labels"])
        for result, row in zip(results, rows, strict=True)
    ]
    assert np.mean(is_exact) > 0.9


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"feature_columns": ["branch"]}, "no column 'branch' for the features"),
        ({"feature_columns": ["labels"]}, "'labels' holds the labels"),
        ({"feature_columns": ["text"]}, "'text' holds the text"),
        ({"feature_columns": ["dept"], "model": "tagspace"}, "reads only the text"),
        ({"feature_columns": ["dept"], "target": "labels"}, "feature_columns is for labelling"),
        ({"feature_columns": ["dept"], "column_types": {"dept": "number"}}, "in column 'dept' is not a number"),
    ],
)
def test_an_unusable_feature_column_is_refused(train, settings, message):
    with pytest.raises(InputError, match=message):
        train(pd.DataFrame(generate_tickets(30, 0)), **settings)


def test_files_with_different_columns_are_merged():
    files = [
        pd.DataFrame({"text": ["same", "same", "same"], "dept": ["a", "b", "b"], "labels": ["x", "y", "z"]}),
        pd.DataFrame({"Title": ["t"], "body": ["b"], "labels": ["x"]}),
        pd.DataFrame({"title": ["u"], "abstract": ["c"], "Dept": ["a"], "labels": ["y"]}),
    ]
    examples = read_examples(files, ReaderOptions(feature_columns=("dept",)))
    assert examples.text_columns == ["Title", "body", "abstract"]
    assert examples.texts == ["same", "same", "t\nb", "u\nc"]
    assert examples.labels == [["x"], ["y", "z"], ["x"], ["y"]]
    assert examples.records[2:] == [{"Title": "t", "body": "b"}, {"Title": "u", "abstract": "c", "dept": "a"}]


def test_feedback_replaces_only_the_example_with_its_feature_values(tmp_path):
    frame = pd.DataFrame({"text": ["same", "same", "other"], "dept": ["a", "b", "c"], "labels": ["x", "y", "z"]})
    examples = read_examples([frame], ReaderOptions(feature_columns=("dept",)))
    feedback = [
        {"text": "same", "Dept": "B", "labels": ["new"]},
        {"text": "other", "labels": ["corrected"]},
        {"text": "same", "dept": "d", "rejected": ["x"]},
    ]
    path = tmp_path / "feedback.jsonl"
    path.write_text("\n".join(map(json.dumps, feedback)))
    partial_documents, _ = apply_feedback(path, examples, LabelIdResolver(), DocumentSchema(["text"], ["dept"]))
    assert [record["dept"] for record in examples.records] == ["a", "B", "c"]
    assert examples.labels == [["x"], ["new"], ["corrected"]]
    assert [document.record for document in partial_documents] == [{"dept": "d"}]


def test_the_gate_rejects_a_version_that_lost_the_deciding_column(tickets, tmp_path):
    data = tmp_path / "tickets.csv"
    pd.DataFrame(generate_tickets(600, 0) + generate_tickets(200, 3)).to_csv(data, index=False)

    def retrain_model(name, **settings):
        baseline = tickets.version_directory.path
        job = TrainingJobConfig(data=[data], out=tmp_path / name, baseline=baseline, settings=Settings(**settings))
        return factorline_training.run_job(job)["gate"]

    assert retrain_model("with", feature_columns=("dept",))["passed"]
    assert not retrain_model("without")["passed"]
    assert factorline.load(tmp_path / "without").schema.feature_columns == []
