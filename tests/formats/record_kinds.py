"""Record a home with one model of every kind, their HTTP responses and the OpenAPI document of the installed release.

    PYTHONPATH=tests python tests/formats/record_kinds.py tests/formats/kinds/COMMIT

Record a new directory when a release adds a model kind or changes a format. Never record an existing one again: it
stands for what users have stored.
"""

import json
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from formats import tiny_encoder
from formats.record import TRANSIENT_FILES, write_lines
from formats.tiny_encoder import STOP_WORDS, WORD_CLUSTERS
from support import TOPICS, generate_documents, run_factorline, run_test_server, write_csv

FROZEN = "--pretrained encoder --no-fine-tune"
FINE_TUNED = "--pretrained encoder --fine-tune"
ORDERS = "orders.csv --target total --dimensions 4 --column-type channel=category"
REVIEWS = "reviews.csv --items products.csv --target stars --task predict --dimensions 4"
TEXT_COLUMNS = "--column-type text=text --column-type title=text"
SHOP = "--items products.csv --dimensions 8 --column-type title=text"

# The prefix of a model's name selects its requests. Paths are relative, so that the home stores no absolute one.
TRAINING_ARGUMENTS = {
    "label-cnn": "topics.csv --model deep-in-cnn --filters 16 --dimensions 8 --epochs 30",
    "label-tagspace": "topics.csv --model tagspace --filters 16 --dimensions 8 --epochs 30",
    "label-binary": "topics.csv --objective binary --dimensions 8",
    "label-frozen": f"documents.csv --labels labels.csv --dimensions 8 {FROZEN}",
    "label-fine-tuned": f"documents.csv --labels labels.csv --dimensions 8 {FINE_TUNED}",
    "label-zero-shot-fast": "--labels labels.csv --preset fast",
    "label-zero-shot-accurate": f"--labels labels.csv {FROZEN}",
    "label-few-shot": f"--labels labels.csv {FROZEN}",
    "orders-default": ORDERS,
    "orders-fm": f"{ORDERS} --model fm",
    "orders-convex": f"{ORDERS} --model convex --diagonal",
    "orders-polynomial": f"{ORDERS} --model polynomial",
    "orders-structured": f"{ORDERS} --model structured",
    "orders-deep-out": f"{ORDERS} --model deep-out",
    "orders-deep-in": f"{ORDERS} --model deep-in",
    "orders-neural": f"{ORDERS} --model neural",
    "orders-binary": "returns.csv --target returned --dimensions 2 --model bayesian",
    "reviews-text": f"{REVIEWS} {TEXT_COLUMNS}",
    "reviews-mf": f"{REVIEWS} --model mf",
    "reviews-cnn": f"{REVIEWS} {TEXT_COLUMNS} --model review --filters 8",
    "reviews-frozen": f"{REVIEWS} {TEXT_COLUMNS} {FROZEN}",
    "reviews-fine-tuned": f"{REVIEWS} {TEXT_COLUMNS} {FINE_TUNED}",
    "shop-ratings": f"ratings.csv --target rating {SHOP}",
    "shop-frozen": f"events.csv {SHOP} {FROZEN}",
    "shop-fine-tuned": f"events.csv {SHOP} {FINE_TUNED}",
    "library-user-knn": "loans.csv --dimensions 2",
}
CITIES = ["Oslo", "Lima", "Pune", "Kyiv"]
TAGS = ["gift", "bulk", "fragile", "express"]
PRODUCT_COUNT = 120
SEGMENT_COUNT = 5


def generate_text(generator, cluster):
    return " ".join([generator.choice(STOP_WORDS), generator.choice(WORD_CLUSTERS[cluster])])


def write_label_files(directory, generator):
    write_csv(directory / "topics.csv", generate_documents(300))
    labels = [{"id": f"c{index}", "name": cluster[0]} for index, cluster in enumerate(WORD_CLUSTERS)]
    write_csv(directory / "labels.csv", labels)
    documents = []
    for index in range(600):
        cluster = index % len(WORD_CLUSTERS)
        text = f"{generate_text(generator, cluster)} {generator.choice(STOP_WORDS)} {generator.choice(STOP_WORDS)}"
        documents.append({"id": f"d{index}", "text": text, "labels": f"c{cluster}"})
    write_csv(directory / "documents.csv", documents)
    write_csv(directory / "few-documents.csv", documents[:40])


def generate_order(generator):
    """A row with a column of every type but text."""
    city_index = generator.randrange(len(CITIES))
    quantity = generator.randint(1, 9)
    month = generator.randint(1, 12)
    tags = generator.sample(TAGS, 2)
    position = [round(generator.random(), 2) for _ in range(3)]
    total = 10 * city_index + 3 * quantity + month + 8 * ("gift" in tags) + 5 * position[0] + generator.gauss(0, 0.5)
    return {
        "shop_id": f"{generator.randrange(8):03}",
        "city": CITIES[city_index],
        "channel": generator.choice(["web", "store", ""]),
        "quantity": quantity,
        "day": f"2024-{month:02}-{generator.randint(13, 28)}",
        "tags": "|".join(tags),
        "position": json.dumps(position),
        "counts": f"{generator.randint(1, 3)}:1 {generator.randint(4, 6)}:0.5",
        "total": round(total, 2),
    }


def write_order_files(directory, generator):
    orders = [generate_order(generator) for _ in range(400)]
    write_csv(directory / "orders.csv", orders)
    returns = [
        {"city": order["city"], "day": order["day"], "returned": "yes" if order["total"] > 42 else "no"}
        for order in orders
    ]
    write_csv(directory / "returns.csv", returns)


def write_product_files(directory, generator):
    """Products and users belong to segments. A title is one word, which only the encoder relates to its segment."""
    products = []
    for index in range(PRODUCT_COUNT):
        cluster = index % (2 * SEGMENT_COUNT)
        products.append({"item_id": f"p{index}", "title": WORD_CLUSTERS[cluster][index // (2 * SEGMENT_COUNT)]})
    write_csv(directory / "products.csv", products)

    events = []
    ratings = []
    for user_index in range(200):
        candidates = range(user_index % (2 * SEGMENT_COUNT), PRODUCT_COUNT, 2 * SEGMENT_COUNT)
        for product_index in generator.sample(candidates, 5):
            pair = {"user_id": f"u{user_index}", "item_id": f"p{product_index}"}
            time = f"2024-{generator.randint(1, 12):02}-{generator.randint(13, 28)}"
            events.append(pair)
            rating = 1 + product_index % 4 + generator.randint(0, 1)
            ratings.append(pair | {"event": generator.choice(["view", "purchase"]), "time": time, "rating": rating})
    write_csv(directory / "events.csv", events)
    write_csv(directory / "ratings.csv", ratings)

    reviews = []
    for _ in range(500):
        product_index = generator.randrange(PRODUCT_COUNT)
        stars = min(5, 1 + product_index % 2 * 2 + generator.randrange(3))
        cluster = 8 * stars + generator.randrange(4)
        pair = {"user_id": f"u{generator.randrange(30)}", "item_id": f"p{product_index}"}
        reviews.append(pair | {"text": generate_text(generator, cluster), "stars": stars})
    write_csv(directory / "reviews.csv", reviews)


def write_loan_file(directory, generator):
    """With over 5,000 items, a recommender stores no item-item weights and uses the nearest users."""
    loans = []
    for user_index in range(1040):
        first_item = 20 * (user_index // 4)
        for item_index in generator.sample(range(first_item, first_item + 20), 14):
            loans.append({"user_id": f"u{user_index}", "item_id": item_index})
    write_csv(directory / "loans.csv", loans)


def build_requests(model_name):
    """Each request is a route under /v1/models/NAME and a JSON body, or None for a GET."""
    prefix = model_name.partition("-")[0]
    if prefix == "label":
        if "topics.csv" in TRAINING_ARGUMENTS[model_name]:
            texts = [TOPICS["baking"], "a keel, a rudder and a martini", "flour " * 80 + TOPICS["sailing"]]
            label_id = "baking"
        else:
            # The last text is longer than one chunk of the encoder.
            texts = [f"The {WORD_CLUSTERS[3][0]}", f"a {WORD_CLUSTERS[7][5]} for", " ".join(WORD_CLUSTERS[9] * 4)]
            label_id = "c3"
        if model_name == "label-zero-shot-fast":
            del texts[1]  # It names no label, so the labels' scores are tied.
        documents = [{"text": text} for text in [*texts, ""]]
        return [
            ("label", {"documents": documents, "top": 2}),
            ("label", {"documents": documents[:1], "top": 1, "explain": True}),
            (f"similar?id={label_id}&top=2", None),
        ]
    if prefix == "orders":
        rows = [generate_order(random.Random(seed)) for seed in range(3)]
        return [("score", {"rows": [*rows, {"city": "Atlantis"}]})]
    if prefix == "reviews":
        rows = [
            {"user_id": "u1", "item_id": "p1", "text": f"the {WORD_CLUSTERS[40][2]}"},
            {"user_id": "u2", "item_id": "p2", "text": f"a {WORD_CLUSTERS[8][7]}"},
            {"user_id": "unknown", "item_id": "new", "title": WORD_CLUSTERS[1][0]},
        ]
        return [("score", {"rows": rows})]
    if prefix == "shop":
        new_items = [{"id": f"new{cluster}", "title": WORD_CLUSTERS[cluster][0]} for cluster in (0, 1)]
        new_items = new_items[:1] if model_name == "shop-ratings" else new_items  # Without the encoder they are tied.
        return [
            ("recommend", {"user": "u0", "top": 3}),
            ("recommend", {"history": ["p1", "p11"], "top": 3}),
            ("recommend", {"user": "u1", "new_items": new_items, "only": [item["id"] for item in new_items]}),
            ("score", {"rows": [{"user_id": "u3", "item_id": item_id} for item_id in ("p3", "p4")]}),
            ("similar?id=p0&top=3", None),
        ]
    return [("recommend", {"user": "u0", "top": 3})]


def send_request(server, model_name, route, body):
    response = server.request("GET" if body is None else "POST", f"/v1/models/{model_name}/{route}", json=body)
    assert response.status_code == 200, f"{model_name}: {response.text}"
    return response.json()


def train_models(working_directory):
    generator = random.Random(0)
    write_label_files(working_directory, generator)
    write_order_files(working_directory, generator)
    write_product_files(working_directory, generator)
    write_loan_file(working_directory, generator)
    subprocess.run([sys.executable, tiny_encoder.__file__, working_directory / "encoder"], check=True)
    for model_name, arguments in TRAINING_ARGUMENTS.items():
        result = run_factorline(
            working_directory / "home", "train", model_name, *arguments.split(), cwd=working_directory
        )
        print(result.stderr, result.stdout, flush=True)
    run_factorline(working_directory / "home", "train", "label-few-shot", "few-documents.csv", cwd=working_directory)


def record_responses(working_directory, output_directory):
    cases = []
    with run_test_server(working_directory / "home") as server:
        for model_name in TRAINING_ARGUMENTS:
            for route, body in build_requests(model_name):
                response = send_request(server, model_name, route, body)
                cases.append({"model": model_name, "route": route, "body": body, "response": response})
        openapi_document = server.get("/openapi.json").raise_for_status().json()

    output_directory.mkdir(parents=True)
    ignored_files = shutil.ignore_patterns(*TRANSIENT_FILES, "admin-token")
    shutil.copytree(working_directory / "home", output_directory / "home", ignore=ignored_files)
    shutil.copytree(working_directory / "encoder", output_directory / "encoder")
    write_lines(output_directory / "responses.jsonl", cases)
    (output_directory / "openapi.json").write_text(json.dumps(openapi_document, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        train_models(Path(temporary_directory))
        record_responses(Path(temporary_directory), Path(sys.argv[1]))
