"""The limits on what a request holds."""

import json
from collections.abc import Callable
from typing import Any

import httpx

from benchmarks.datasets import Row
from benchmarks.limits.limit import Limit, generate_text

Attempt = Callable[[httpx.Client, int], httpx.Response]

TOPICS = "/v1/models/topics"
SHOP = "/v1/models/shop"
ANNIF = "/annif/v1/projects/topics"
CATALOG = "/admin/models/topics/catalog"
DOCUMENT = {"text": "flour"}
EXAMPLE = {"text": "flour", "labels": ["baking"]}


def build_attempt(path: str, body: Callable[[int], Any], method: str = "POST") -> Attempt:
    return lambda client, count: client.request(method, path, json=body(count))


def generate_ids(count: int) -> list[str]:
    return [f"i{index}" for index in range(count)]


def pad_row(row: Row, field: str, size: int) -> Row:
    """The row with a field that brings its compact JSON to `size` bytes."""
    return row | {field: generate_text(size - len(json.dumps(row | {field: ""}, separators=(",", ":"))))}


def _build_label_attempt(body: Callable[[int], Row]) -> Attempt:
    return build_attempt(f"{TOPICS}/label", lambda count: {"documents": [DOCUMENT]} | body(count))


def _build_recommend_attempt(body: Callable[[int], Row]) -> Attempt:
    return build_attempt(f"{SHOP}/recommend", lambda count: {"user": "u7"} | body(count))


def _build_feedback_attempt(examples: Callable[[int], list[Row]]) -> Attempt:
    return build_attempt(f"{TOPICS}/feedback", lambda count: {"examples": examples(count)})


def _build_edit_attempt(entries: Callable[[int], list[Row]]) -> Attempt:
    return build_attempt(CATALOG, lambda count: {"entries": entries(count)}, "PUT")


def _build_forget_attempt(model: str, field: str) -> Attempt:
    return build_attempt(
        f"/admin/models/{model}/forget", lambda count: {field: [f"gone{id}" for id in generate_ids(count)]}
    )


def _try_header_size(client: httpx.Client, size: int) -> httpx.Response:
    return client.get(TOPICS, headers={"Padding": "x" * size})


def _try_body_size(client: httpx.Client, size: int) -> httpx.Response:
    return client.post(f"{TOPICS}/label", content=json.dumps({"documents": [DOCUMENT]}).ljust(size))


def _try_query_count(client: httpx.Client, count: int) -> httpx.Response:
    return client.get(f"{TOPICS}/catalog", params={"id": generate_ids(count)})


def _try_annif_form(client: httpx.Client, count: int) -> httpx.Response:
    return client.post(f"{ANNIF}/suggest", data={"text": ["flour"] * count})


def _try_annif_text(client: httpx.Client, size: int) -> httpx.Response:
    return client.post(f"{ANNIF}/suggest", data={"text": generate_text(size)})


def _try_idempotency_key(client: httpx.Client, size: int) -> httpx.Response:
    return client.post(f"{TOPICS}/feedback", json={"examples": [EXAMPLE]}, headers={"Idempotency-Key": "k" * size})


def _try_edited_ids(client: httpx.Client, count: int) -> httpx.Response:
    """No other limit edits the shop, and an id that is sent again counts once."""
    entries = [{"id": f"new{id}", "title": "tent"} for id in generate_ids(count)]
    pages = (entries[start : start + 10_000] for start in range(0, count, 10_000))
    return [client.put("/admin/models/shop/catalog", json={"entries": page}) for page in pages][-1]


def _try_key_count(client: httpx.Client, count: int) -> httpx.Response:
    existing_count = len(client.get("/admin/keys").json()["keys"])
    return [
        client.post("/admin/keys", json={"name": "key", "scope": "predict"}) for _ in range(count - existing_count)
    ][-1]


LIMITS = (
    Limit("headers", 63_000, _try_header_size, 400, "64 kB", step=1_000_000),
    Limit("body", 32_000_000, _try_body_size, 413, "32 MB"),
    Limit("query-fields", 1000, _try_query_count),
    Limit("annif-form-fields", 1000, _try_annif_form, 400),
    Limit("documents", 10_000, _build_label_attempt(lambda count: {"documents": [DOCUMENT] * count})),
    Limit(
        "annif-documents", 10_000, build_attempt(f"{ANNIF}/suggest-batch", lambda n: {"documents": [DOCUMENT] * n}), 400
    ),
    Limit("rows", 10_000, build_attempt(f"{SHOP}/score", lambda n: {"rows": [{"user_id": "u7", "item_id": "i7"}] * n})),
    Limit(
        "new-items",
        10_000,
        _build_recommend_attempt(lambda n: {"new_items": [{"item_id": f"offer{id}"} for id in generate_ids(n)]}),
    ),
    Limit("text", 2_000_000, _build_label_attempt(lambda size: {"documents": [{"text": generate_text(size)}]})),
    Limit("annif-text", 20_000_000, _try_annif_text, 400, is_large=True),
    Limit("document-id", 2000, _build_label_attempt(lambda size: {"documents": [DOCUMENT | {"id": "x" * size}]})),
    Limit("user-id", 2000, _build_recommend_attempt(lambda size: {"user": "x" * size})),
    Limit("history", 100_000, _build_recommend_attempt(lambda count: {"history": generate_ids(count)})),
    Limit("only", 1_000_000, _build_recommend_attempt(lambda count: {"only": generate_ids(count)}), is_large=True),
    Limit(
        "exclude", 1_000_000, _build_recommend_attempt(lambda count: {"exclude": generate_ids(count)}), is_large=True
    ),
    Limit("top-labels", 100_000, _build_label_attempt(lambda top: {"top": top})),
    Limit("top-items", 100_000, _build_recommend_attempt(lambda top: {"top": top})),
    Limit("top-explained", 1000, _build_recommend_attempt(lambda top: {"top": top, "explain": True})),
    Limit(
        "documents-times-top",
        1000,
        _build_label_attempt(lambda n: {"documents": [DOCUMENT] * n, "top": 1000}),
        expected_text="1000000",
    ),
    Limit("examples", 10_000, _build_feedback_attempt(lambda count: [EXAMPLE] * count)),
    Limit(
        "example-size",
        8_000_000,
        _build_feedback_attempt(lambda size: [pad_row(EXAMPLE, "note", size)]),
        expected_text="8 MB",
    ),
    Limit("example-text", 2_000_000, _build_feedback_attempt(lambda size: [EXAMPLE | {"text": generate_text(size)}])),
    Limit("idempotency-key", 200, _try_idempotency_key),
    Limit("forget-users", 10_000, _build_forget_attempt("shop", "users")),
    Limit("forget-documents", 10_000, _build_forget_attempt("topics", "documents")),
    Limit("forget-texts", 10_000, _build_forget_attempt("topics", "texts")),
    Limit("entry-id", 500, _build_edit_attempt(lambda size: [{"id": "x" * size}])),
    Limit(
        "entry-size",
        100_000,
        _build_edit_attempt(lambda size: [pad_row({"id": "long"}, "description", size)]),
        expected_text="100 kB",
    ),
    Limit("entries", 10_000, _build_edit_attempt(lambda count: [{"id": f"new{id}"} for id in generate_ids(count)])),
    Limit("edited-ids", 100_000, _try_edited_ids, is_large=True),
    Limit("keys", 1000, _try_key_count, 409, is_large=True),
)
