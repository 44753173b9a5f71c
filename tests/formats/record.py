"""Write a tiny home with a model of each task, and the responses that it gives, using whichever release is imported.

`answers.jsonl` has those of the loaded versions. `served.jsonl` has those of a server, after edits, feedback and a
deletion.

When a release changes a format, run `PYTHONPATH=tests python tests/formats/record.py tests/formats/NUMBER` with it.
Never record an existing directory again: it stands for the homes that users have.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import factorline
from support import (
    ADMIN_HEADERS,
    TOPICS,
    generate_bills,
    generate_documents,
    run_test_server,
    write_csv,
    write_shop_files,
)

TEXTS = ["flour and yeast in a busy office", "a keel, a rudder and a martini", "We like Topic Åsa", ""]
BILLS = [{"customer": "007", "product": "toys", "guests": 2}, {"customer": "7", "guests": 3.5}, {"product": "new"}]
MODEL_CALLS = [
    ("topics", 1, "label", {"documents": [{"text": text} for text in TEXTS], "top": 3}),
    ("topics", 2, "label", {"documents": [{"text": text} for text in TEXTS], "top": 3}),
    ("topics", 2, "similar", {"id": "baking", "top": 3}),
    ("shop", 1, "recommend", {"user": "007", "top": 5}),
    ("shop", 1, "recommend", {"history": ["i9", "i13"], "top": 5}),
    ("shop", 1, "recommend", {"user": "stranger", "top": 3}),
    ("shop", 1, "score", {"rows": [{"user_id": "Åsa", "item_id": item} for item in ("7", "i10")]}),
    ("bills", 1, "score", {"rows": BILLS}),
]
TRANSIENT_FILES = ["disk-reserve", "work", "staged", "*.lock", "*-shm"]
LABEL_EDITS = [
    {"id": "zig", "name": "Zig", "synonyms": ["ziglang"], "description": "A programming language"},
    {"id": "baking", "name": "Bread making"},
    {"id": "sailing", "hidden": True},
]
ITEM_EDITS = [
    {"id": "z-tent", "name": "tent stove lantern for two", "category": "camping", "price": 129},
    {"id": "a-kite", "name": "kite of a sturdy make", "category": "toys", "price": 9},
    {"id": "i8", "price": 500},
    {"id": "i12", "hidden": True},
]
CLICKS = [{"user_id": user, "item_id": item} for user in ("newcomer", "u6") for item in ("z-tent", "i16")]
CHANGES = [
    ("PUT", "/admin/models/topics/catalog", {"entries": LABEL_EDITS}),
    ("PUT", "/admin/models/topics/catalog", {"entries": [{"id": "ada", "name": "Ada"}, {"id": "zig", "name": "Zed"}]}),
    ("PUT", "/admin/models/shop/catalog", {"entries": ITEM_EDITS}),
    ("POST", "/v1/models/topics/feedback", {"examples": [{"id": "d1", "text": "ziglang at work", "labels": ["zig"]}]}),
    ("POST", "/v1/models/shop/feedback", {"examples": CLICKS}),
    ("POST", "/v1/models/bills/feedback", {"examples": [BILLS[0] | {"total": 21}]}),
    ("POST", "/admin/models/shop/forget", {"users": ["u6"]}),
]
EDITED_TEXTS = [*TEXTS, "Bread making in ziglang and Ada"]
REQUESTS = [
    ("POST", "/v1/models/topics/label", {"documents": [{"text": text} for text in EDITED_TEXTS], "top": 4}),
    ("GET", "/v1/models/topics/similar?id=zig&top=3", None),
    ("GET", "/admin/models/topics/catalog", None),
    ("POST", "/v1/models/shop/recommend", {"user": "007", "top": 15}),
    ("POST", "/v1/models/shop/recommend", {"user": "newcomer", "top": 5}),
    ("POST", "/v1/models/shop/recommend", {"user": "u6", "top": 3}),
    ("POST", "/v1/models/shop/recommend", {"user": "7", "top": 5, "filter": {"price": {"min": 100}}}),
    ("GET", "/v1/models/shop/similar?id=z-tent&top=3", None),
    ("GET", "/admin/models/shop/catalog?id=i8&id=i12&id=a-kite&id=z-tent", None),
    ("POST", "/v1/models/shop/feedback", {"examples": CLICKS[-1:]}),  # Of the deleted user, so it is dropped.
    *(("GET", f"/admin/models/{model}/feedback", None) for model in ("topics", "shop", "bills")),
]


def send_request(server, method, path, body, headers):
    """Return each line of the response, because an export has several."""
    response = server.request(method, path, json=body, headers=headers)
    assert response.is_success, response.text
    return [json.loads(line) for line in response.text.splitlines()]


def record_served_responses(home):
    """Apply `CHANGES`, then send `REQUESTS` with a new key."""
    with run_test_server(home) as server:
        for change in CHANGES:
            send_request(server, *change, ADMIN_HEADERS)
        (key,) = send_request(server, "POST", "/admin/keys", {"name": "formats", "scope": "admin"}, ADMIN_HEADERS)
        requests = [(*request, {"Authorization": f"Bearer {key['token']}"}) for request in REQUESTS]
        return [{"request": request, "answer": send_request(server, *request)} for request in requests]


def write_lines(path, cases):
    path.write_text("".join(f"{json.dumps(case)}\n" for case in cases))


def record_home(output_directory, working_directory):
    def run_training(*arguments):
        command = [sys.executable, "-c", "from factorline_cli.main import app; app()", "train", *map(str, arguments)]
        subprocess.run([*command, "--home", working_directory / "home"], check=True)

    names = write_csv(working_directory / "names.csv", [{"id": id, "name": f"Topic {id}"} for id in TOPICS])
    run_training(
        "topics",
        write_csv(working_directory / "topics.csv", generate_documents(200)),
        "--labels",
        names,
        "--dimensions",
        8,
    )
    run_training("topics", write_csv(working_directory / "more.csv", generate_documents(40, seed=1)), "--force")
    pairs, items, users = write_shop_files(working_directory)
    run_training("shop", pairs, "--items", items, "--users", users, "--dimensions", 8)
    types = ["--column-type", "customer=category", "--column-type", "product=category"]
    run_training(
        "bills",
        write_csv(working_directory / "bills.csv", generate_bills(300)),
        "--target",
        "total",
        "--dimensions",
        8,
        *types,
    )
    served = record_served_responses(working_directory / "home")

    home = shutil.copytree(
        working_directory / "home", output_directory / "home", ignore=shutil.ignore_patterns(*TRANSIENT_FILES)
    )
    cases = []
    for model, version, method_name, arguments in MODEL_CALLS:
        response = getattr(factorline.load(home / "models" / model / "versions" / str(version)), method_name)(
            **arguments
        )
        cases.append(
            {"model": model, "version": version, "verb": method_name, "arguments": arguments, "answer": response}
        )
    write_lines(output_directory / "answers.jsonl", cases)
    write_lines(output_directory / "served.jsonl", served)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        record_home(Path(sys.argv[1]), Path(temporary_directory))
