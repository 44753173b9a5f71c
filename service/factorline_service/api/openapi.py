"""Add to the OpenAPI document what the middleware does to every route."""

from typing import Any

from factorline_service.api.access import get_required_scope
from factorline_service.api.problems import document_errors

_LABEL_PATH = "/v1/models/{name}/label"


def complete_openapi_schema(schema: dict[str, Any]) -> None:
    for path, operations in schema["paths"].items():
        for method, operation in operations.items():
            responses = operation["responses"]
            required_scope = get_required_scope(method.upper(), path)
            statuses = [403, 422, 429] if required_scope == "open" else [401, 403, 413, 422, 429, 503]
            if "requestBody" in operation:
                statuses += [400, 408]
                for content in operation["requestBody"]["content"].values():
                    schema["components"]["schemas"] |= content["schema"].pop("$defs", {})
            if "{" in path:
                statuses.append(404)
            responses |= {str(status): response for status, response in document_errors(*statuses).items()}
            operation["responses"] = dict(sorted(responses.items()))
            if required_scope != "open":
                operation["security"] = [{"token": []}]
                operation["description"] = f"{operation.get('description', '')}\n\nScope: `{required_scope}`."
    upload_operations = schema["paths"].get(f"{_LABEL_PATH}-files")
    if upload_operations:
        label_operation = schema["paths"][_LABEL_PATH]["post"]
        label_operation["requestBody"]["content"] |= upload_operations["post"]["requestBody"]["content"]
        label_operation["responses"] = upload_operations["post"]["responses"] | label_operation["responses"]
    for unused_name in ("HTTPValidationError", "ValidationError"):
        schema["components"]["schemas"].pop(unused_name, None)
