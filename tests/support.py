"""Run Factorline in subprocesses, as its users do, and generate small synthetic data sets with known targets."""

import csv
import os
import random
import re
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

# `make test-serving` sets the variable to the command of another installation.
COMMAND = os.environ.get("FACTORLINE_TEST_COMMAND") or str(Path(sys.executable).with_name("factorline"))
ADMIN_TOKEN = "token-for-tests"
ADMIN_HEADERS = {"Authorization": f"Bearer {ADMIN_TOKEN}"}

# Each label is implied by its own words. The first ids are edge cases that a type-inferring parser corrupts.
TOPICS = {
    "007": "espionage gadget martini dossier",
    "7": "weekday rainbow samurai lucky",
    "9007199254740993": "overflow precision mantissa rounding",
    "NA": "sodium chloride halogen electrolyte",
    "a/b": "experiment variant conversion significance",
    "Åsa": "stockholm fika midsummer archipelago",
    "baking": "flour yeast dough oven",
    "sailing": "mast keel rudder harbour",
}
FILLER_TEXT = "we need someone with good knowledge of the team and daily work in our busy office near town"


def generate_documents(count, seed=0, topics=TOPICS):
    generator = random.Random(seed)
    rows = []
    for number in range(count):
        labels = generator.sample(sorted(topics), generator.randint(1, 2))
        words = generator.choices(FILLER_TEXT.split(), k=8)
        for label in labels:
            words += generator.sample(topics[label].split(), 2)
        generator.shuffle(words)
        rows.append({"id": f"{seed}-{number}", "text": " ".join(words), "labels": ";".join(labels)})
    return rows


def shuffle_labels(rows):
    labels = [row["labels"] for row in rows]
    random.Random(0).shuffle(labels)
    return [row | {"labels": label} for row, label in zip(rows, labels, strict=True)]


# A shop in which each user buys from one category. The first ids are the same edge cases.
CATEGORIES = {
    "camping": "tent stove lantern",
    "kitchen": "pan whisk ladle",
    "garden": "spade hose rake",
    "toys": "kite",
}
EDGE_CASE_IDS = list(TOPICS)[:6]
ITEMS = {id: list(CATEGORIES)[index % 4] for index, id in enumerate([*EDGE_CASE_IDS, *(f"i{n}" for n in range(6, 80))])}
USERS = {
    id: list(CATEGORIES)[index % 4] for index, id in enumerate([*EDGE_CASE_IDS, *(f"u{n}" for n in range(6, 400))])
}


def list_category_items(name):
    return [item for item in ITEMS if ITEMS[item] == name]


def generate_pairs(seed=0):
    generator = random.Random(seed)
    return [
        {"user_id": user, "item_id": item}
        for user in USERS
        for item in generator.sample(list_category_items(USERS[user]), 8)
    ]


def generate_bills(count=1200, seed=0):
    """A table whose `total` is a sum of one part for each column."""
    generator = random.Random(seed)
    rows = []
    for _ in range(count):
        customer = generator.randrange(6)
        product = generator.randrange(4)
        guests = generator.randint(1, 4)
        total = round(10 * customer + 5 * product + 3 * guests + generator.gauss(0, 0.3), 2)
        rows.append(
            {
                "customer": EDGE_CASE_IDS[customer],
                "product": list(CATEGORIES)[product],
                "guests": guests,
                "total": total,
            }
        )
    return rows


def write_shop_files(directory):
    """Write the pairs, items and users to `directory`, and return the three paths."""
    items = [
        {
            "item_id": id,
            "title": f"{CATEGORIES[name]} of a sturdy make, number {index}",
            "category": name,
            "price": index + 0.5,
        }
        for index, (id, name) in enumerate(ITEMS.items())
    ]
    users = [{"user_id": id, "club": f"{name} club"} for id, name in USERS.items()]
    tables = {"pairs": generate_pairs(), "items": items, "users": users}
    return [write_csv(directory / f"{name}.csv", rows) for name, rows in tables.items()]


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0].keys())
        writer.writeheader()
        writer.writerows(rows)
    return path


def start_factorline(home, *arguments, token=ADMIN_TOKEN, variables=None, **options):
    environment = os.environ | {"FACTORLINE_HOME": str(home), "FACTORLINE_ADMIN_TOKEN": token} | (variables or {})
    return subprocess.Popen([COMMAND, *map(str, arguments)], env=environment, encoding="utf-8", **options)


def run_factorline(home, *arguments, status=0, **options):
    """Run a command, and assert that it exits with `status` and prints no traceback."""
    process = start_factorline(home, *arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)
    stdout, stderr = process.communicate()
    assert process.returncode == status, stdout + stderr
    assert "Traceback" not in stderr, stderr
    return subprocess.CompletedProcess(process.args, status, stdout, stderr)


def wait_until(predicate, timeout=300, interval=0.05):
    """Return the first truthy value of `predicate()`. `timeout` only keeps a broken test from hanging."""
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        assert time.monotonic() < deadline, f"The predicate was still false after {timeout} seconds."
        time.sleep(interval)
    return value


def get_problem_detail(response, status):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == status
    return response.json()["detail"]


class ServerClient(httpx.Client):
    """A client of one running `factorline serve`."""

    def __init__(self, url, process):
        super().__init__(base_url=url, timeout=60, trust_env=False)
        self.process = process

    def post_label_texts(self, *texts, model="topics", **options):
        body = {"documents": [{"text": text} for text in texts], **options}
        return self.post(f"/v1/models/{model}/label", json=body).raise_for_status().json()

    def post_model_request(self, operation, model="shop", **body):
        response = self.post(f"/v1/models/{model}/{operation}", json=body)
        assert response.status_code == 200, response.text
        return response.json()

    def get_served_version(self, model="topics"):
        return self.post_label_texts("flour", model=model)["version"]

    def post_retrain(self, model="topics", **request):
        response = self.post(f"/admin/models/{model}/retrain", headers=ADMIN_HEADERS, **request)
        assert response.status_code == 202, response.text
        return response.json()["job"]

    def get_job_record(self, job_id):
        return self.get(f"/admin/jobs/{job_id}", headers=ADMIN_HEADERS).raise_for_status().json()

    def wait_for_job(self, job_id):
        return wait_until(lambda: (record := self.get_job_record(job_id))["finished_at"] and record)

    def post_cancel(self, job_id):
        return self.post(f"/admin/jobs/{job_id}/cancel", headers=ADMIN_HEADERS)

    def list_job_records(self, **query):
        return self.get("/admin/jobs", headers=ADMIN_HEADERS, params=query).raise_for_status().json()["jobs"]

    def post_rollback(self, model="topics", **body):
        return self.post(f"/admin/models/{model}/rollback", headers=ADMIN_HEADERS, json=body or None)

    def list_served_files(self, model="topics"):
        """Return the names of the served version's training files."""
        description = self.get(f"/v1/models/{model}").json()
        (version,) = (version for version in description["versions"] if version["version"] == description["version"])
        return [file["name"] for file in version["files"]]


@contextmanager
def run_test_server(home, *arguments, **options):
    log_path = home.with_name(f"serve-{time.monotonic_ns()}.log")
    with log_path.open("w") as output:
        process = start_factorline(home, "serve", "--port", 0, *arguments, stdout=output, stderr=output, **options)

    def find_server_url():
        assert process.poll() is None, log_path.read_text()
        return re.search(r"Listening on (\S+) ", log_path.read_text())

    try:
        server = ServerClient(wait_until(find_server_url)[1], psutil.Process(process.pid))
        with server:
            server.get("/health/live").raise_for_status()
            yield server
    finally:
        process.terminate()
        process.wait()
    assert "Traceback" not in log_path.read_text(), log_path.read_text()


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True
