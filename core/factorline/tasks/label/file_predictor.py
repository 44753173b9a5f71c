"""Label every document of a table or a directory."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from factorline.io.columns import find_columns, list_document_column_names
from factorline.io.result_layout import ResultLayout
from factorline.io.table import Source, Table, open_table
from factorline.io.texts import read_documents
from factorline.retrieval.index import has_gpu
from factorline.tasks.file_predictor import BatchResults, FilePredictor, PredictionPlan

if TYPE_CHECKING:
    from factorline.tasks.label.labeller import Labeller  # noqa: F401  # Used in the base class's type argument.


class LabelFilePredictor(FilePredictor["Labeller"]):
    accepts_multiple_files = True

    def open_input(self, source: Source) -> AbstractContextManager[Table]:
        reader_options = self.options.reader_options
        return open_table(source, reader_options, list_document_column_names(reader_options), "documents")

    def create_plan(self, table: Table) -> PredictionPlan:
        self.options.reject_unsupported("labelling documents", "threshold", "explain")
        batches = read_documents(
            table,
            self.options.reader_options,
            report_notice=self.report_notice,
            field_names=self.model.schema.field_names,
        )
        can_fork = not self.model.requires_worker_thread and not has_gpu()
        return PredictionPlan(ResultLayout("labels"), batches, self._label_documents, can_fork)

    def find_id_column(self, table: Table) -> str | None:
        return next(iter(find_columns(table, [self.options.reader_options.id_column or "id", "id"])), None)

    def _label_documents(self, documents: list[dict[str, Any]]) -> BatchResults:
        options = self.options
        rows = [
            {"id": document["id"], "text": document["text"], **document.get("fields", {})} for document in documents
        ]
        response = self.model.label(rows, top=options.top, threshold=options.threshold, explain=options.explain)
        results = response["results"]
        for result, document in zip(results, documents, strict=True):
            if "error" in document:
                result["error"] = document["error"]
        return results, response["ignored"]
