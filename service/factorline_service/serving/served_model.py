"""One loaded version of a model, as requests see it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from factorline.errors import InputError
from factorline_service.serving.task_adapters import TASK_ADAPTERS, TaskAdapter


@dataclass(frozen=True, eq=False)
class ServedModel:
    """A request fetches this once and keeps it, so that its whole response comes from one version."""

    name: str
    version: str
    model: Any
    """The `factorline.tasks.model.Model` subclass of its task, with the catalogue's edits applied."""

    @cached_property
    def adapter(self) -> TaskAdapter[Any]:
        return TASK_ADAPTERS[self.model.task]

    def supports_operation(self, operation: str) -> bool:
        return operation in self.adapter.operations

    def require_operation(self, operation: str) -> None:
        if operation not in self.adapter.operations:
            raise InputError(
                f"The model {self.name!r} was trained for the {self.model.task} task, which has no `{operation}` "
                f"route. Its routes are: {', '.join(self.adapter.operations)}."
            )
