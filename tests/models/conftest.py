import pytest

from support import TOPICS, generate_bills, generate_documents, write_csv, write_shop_files


@pytest.fixture(scope="session")
def training_arguments(tmp_path_factory):
    """For each task, the arguments of `factorline train` after the model's name."""
    directory = tmp_path_factory.mktemp("data")
    documents = [
        {
            "title": " ".join(row["text"].split()[:5]),
            "abstract": " ".join(row["text"].split()[5:]),
            "labels": row["labels"],
        }
        for row in generate_documents(600)
    ]
    label_names = [{"id": label_id, "name": words.split()[0]} for label_id, words in TOPICS.items()]
    pairs, items, users = write_shop_files(directory)
    column_types = ["--column-type=customer=category", "--column-type=product=category"]
    return {
        "label": [
            write_csv(directory / "documents.csv", documents),
            "--labels",
            write_csv(directory / "labels.csv", label_names),
        ],
        "recommend": [pairs, "--items", items, "--users", users],
        "predict": [
            write_csv(directory / "bills.csv", generate_bills()),
            "--target=total",
            "--epochs=8",
            *column_types,
        ],
    }
