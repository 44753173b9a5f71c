"""An operator's mistakes with a labeller."""

import pytest

from support import TOPICS, generate_documents, shuffle_labels

OTHER_TOPICS = {"loans": "mortgage interest credit debt", "cards": "visa contactless pin chip"}


def number_rows(rows):
    return [row | {"id": number} for number, row in enumerate(rows, 1)]


def get_top_label(model, text):
    return model.label([text], top=1)["results"][0]["labels"][0]["id"]


@pytest.mark.long
def test_mistaken_files_are_rejected_with_their_cause(operator):
    rows = number_rows(generate_documents(1400))
    operator.train(rows, dimensions=32)
    attempts = {
        "seem to restart": operator.train(number_rows(generate_documents(1000, seed=1))),
        "Most of the labels are lost: 8 of the active version's 8": operator.train(
            generate_documents(1400, topics=OTHER_TOPICS), mode="replace"
        ),
        "corrections look wrong": operator.train(shuffle_labels(rows[:200])),
    }
    for expected, job in attempts.items():
        assert job.state == "rejected"
        assert expected in job.detail
    edited = operator.train([row | {"text": f"{row['text']}. Apply now!"} for row in rows[:200]])
    assert edited.state == "succeeded", edited.detail


def test_a_small_model_is_checked_on_all_its_documents(operator):
    rows = generate_documents(100)
    operator.train(rows, dimensions=32)
    job = operator.train(shuffle_labels(rows), mode="replace")
    assert job.state == "rejected"
    assert "on 100 validation documents" in job.detail


@pytest.mark.long
def test_the_later_write_of_a_document_wins_and_label_files_are_merged(operator):
    names = [{"id": id, "name": f"Topic {id}", "synonyms": f"alias of {id}"} for id in TOPICS]
    operator.train(generate_documents(300), tables={"labels": names}, dimensions=32)
    documents = [{"id": f"z{number}", "text": f"zeppelin airship hangar {number}"} for number in range(8)]
    operator.send_feedback([document | {"labels": ["baking"]} for document in documents])
    new_names = [{"id": "flying", "name": "Flying"}, {"id": "sailing", "name": "Yachting"}]
    job = operator.train([document | {"labels": "flying"} for document in documents], tables={"labels": new_names})
    assert job.state == "succeeded", job.detail
    model = operator.load_model()
    assert get_top_label(model, "zeppelin airship hangar") == "flying"
    entries = {entry["id"]: entry for entry in model.entries()}
    assert entries["baking"]["name"] == "Topic baking"
    assert (entries["sailing"]["name"], list(entries["sailing"]["synonyms"])) == ("Yachting", ["alias of sailing"])
