"""The OpenAPI document may gain operations, fields and values. It must keep everything that a release published."""

import copy
import json
from pathlib import Path

import pytest

from support import run_test_server

SNAPSHOTS = sorted(Path(__file__).parent.glob("kinds/*/openapi.json"))
ANNOTATION_KEYS = {"description", "summary", "title", "example", "examples", "tags", "info"}
NAME_MAP_KEYS = {"properties", "paths", "schemas", "responses", "content", "securitySchemes"}
UPPER_BOUND_KEYS = {"maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties"}
LOWER_BOUND_KEYS = {"minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties"}
CONSTRAINT_KEYS = UPPER_BOUND_KEYS | LOWER_BOUND_KEYS | {"enum", "pattern"}


class DocumentComparison:
    """Finds the changes from `released` to `current` that can break a client. References are compared by content."""

    def __init__(self, released, current):
        self.released = released
        self.current = current

    def list_breaking_changes(self):
        released_names = self.released["components"]["schemas"].keys()
        missing_names = released_names - self.current["components"]["schemas"].keys()
        changes = [f"schema {name} was removed" for name in sorted(missing_names)]
        changes += self.compare_names(self.released["paths"], self.current["paths"], "paths", is_request=False)
        return changes

    def compare_names(self, old, new, path, is_request):
        for name in old:
            if name in new:
                yield from self.compare_values(old[name], new[name], f"{path}.{name}", is_request)
            else:
                yield f"{path}.{name} was removed"

    def compare_values(self, old, new, path, is_request):
        if not (isinstance(old, dict) and isinstance(new, dict)):
            if old != new:
                yield f"{path} changed from {old!r} to {new!r}"
            return
        old = resolve_reference(self.released, old)
        new = resolve_reference(self.current, new)
        if "anyOf" in old or "anyOf" in new:
            yield from self.compare_unions(old, new, path, is_request)
            return
        yield from compare_required(old.get("required"), new.get("required"), path, is_request)
        if is_request:
            yield from (
                f"{path}.{key} is a new constraint" for key in sorted(CONSTRAINT_KEYS & new.keys() - old.keys())
            )
        if "responses" in old:
            yield from self.compare_parameters(old.get("parameters", []), new.get("parameters", []), path)
        for key in sorted(old.keys() - ANNOTATION_KEYS - {"required", "parameters"}):
            if key in new:
                yield from self.compare_keyword(key, old[key], new[key], f"{path}.{key}", is_request)
            elif key not in CONSTRAINT_KEYS:
                yield f"{path}.{key} was removed"

    def compare_keyword(self, key, old, new, path, is_request):
        if key in NAME_MAP_KEYS:
            yield from self.compare_names(old, new, path, is_request)
        elif key == "enum":
            yield from (f"{path} lost {value!r}" for value in old if value not in new)
        elif key in UPPER_BOUND_KEYS | LOWER_BOUND_KEYS:
            if new < old if key in UPPER_BOUND_KEYS else new > old:
                yield f"{path} was tightened from {old} to {new}"
        else:
            yield from self.compare_values(old, new, path, is_request or key == "requestBody")

    def compare_unions(self, old, new, path, is_request):
        if old.get("default") != new.get("default"):
            yield f"{path}.default changed"
        new_options = new.get("anyOf", [new])
        for index, old_option in enumerate(old.get("anyOf", [old])):
            old_option = {key: value for key, value in old_option.items() if key != "default"}
            attempts = [list(self.compare_values(old_option, option, path, is_request)) for option in new_options]
            yield from (f"{change} (union member {index})" for change in min(attempts, key=len))

    def compare_parameters(self, old, new, path):
        old_parameters = {f"{parameter['in']}:{parameter['name']}": parameter for parameter in old}
        new_parameters = {f"{parameter['in']}:{parameter['name']}": parameter for parameter in new}
        yield from self.compare_names(old_parameters, new_parameters, f"{path}.parameters", is_request=True)
        for name, parameter in new_parameters.items():
            if name not in old_parameters and parameter.get("required"):
                yield f"{path}.parameters.{name} is new and required"


def resolve_reference(document, schema):
    if "$ref" not in schema:
        return schema
    return document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]


def compare_required(old, new, path, is_request):
    """A request must not require more, and a response must not guarantee less. `required` is a flag or a list."""
    old_names = {"the value"} if old is True else set(old or [])
    new_names = {"the value"} if new is True else set(new or [])
    if is_request:
        return [f"{path} now requires {name}" for name in sorted(new_names - old_names)]
    return [f"{path} no longer guarantees {name}" for name in sorted(old_names - new_names)]


@pytest.mark.parametrize("snapshot", SNAPSHOTS, ids=lambda path: path.parent.name)
def test_current_document_keeps_everything_released(snapshot, tmp_path):
    with run_test_server(tmp_path / "home") as server:
        current = server.get("/openapi.json").raise_for_status().json()
    assert DocumentComparison(json.loads(snapshot.read_text()), current).list_breaking_changes() == []


LABEL_OPERATION = ("paths", "/v1/models/{name}/label", "post")
LABEL_REQUEST = ("components", "schemas", "LabelRequest")
LABEL_RESPONSE = ("components", "schemas", "LabelAnswer")


@pytest.mark.parametrize(
    ("keys", "value", "expected_change"),
    [
        (LABEL_OPERATION, None, "post was removed"),
        ((*LABEL_RESPONSE, "properties", "version"), None, "version was removed"),
        ((*LABEL_RESPONSE, "properties", "version", "type"), "integer", "changed from 'string' to 'integer'"),
        ((*LABEL_RESPONSE, "required"), [], "no longer guarantees version"),
        ((*LABEL_REQUEST, "required"), ["documents", "top"], "now requires top"),
        ((*LABEL_REQUEST, "properties", "top", "maximum"), 2, "was tightened"),
        ((*LABEL_REQUEST, "properties", "top", "default"), 2, "default changed"),
        ((*LABEL_REQUEST, "properties", "language"), {"type": "string"}, None),
        ((*LABEL_REQUEST, "properties", "top", "maximum"), 10**9, None),
        ((*LABEL_OPERATION, "description"), "Reworded.", None),
    ],
)
def test_comparison_reports_only_breaking_changes(keys, value, expected_change):
    released = json.loads(SNAPSHOTS[0].read_text())
    current = copy.deepcopy(released)
    parent = current
    for key in keys[:-1]:
        parent = parent[key]
    if value is None:
        del parent[keys[-1]]
    else:
        parent[keys[-1]] = value

    changes = DocumentComparison(released, current).list_breaking_changes()

    if expected_change is None:
        assert changes == []
    else:
        assert any(expected_change in change for change in changes), changes
