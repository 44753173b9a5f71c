"""What the label task reads from its files, for `factorline inspect`."""

from collections import Counter
from itertools import chain

from factorline.io import columns, label_file
from factorline.io.examples import read_examples
from factorline.io.label_layouts import find_label_layout
from factorline.io.scan import quote_values
from factorline.io.table import Table
from factorline_training.context import TrainingContext
from factorline_training.tasks.base import DataSummary


def inspect_data(tables: list[Table], side_tables: dict[str, Table], context: TrainingContext) -> DataSummary:
    roles: dict[Table, dict[str, str]] = {}
    catalog = (
        label_file.read_catalog(side_tables["labels"], context.settings, context.progress.report_notice)
        if "labels" in side_tables
        else []
    )
    label_table = side_tables.get("labels")
    if label_table:
        catalog_columns = label_file.find_catalog_columns(label_table, context.settings)
        catalog_columns["name"] = catalog_columns["name"][:1]
        roles[label_table] = {column: role for role, names in catalog_columns.items() for column in names}
    if not tables:
        return DataSummary({"labels": len(catalog), "synonyms": sum(len(entry.synonyms) for entry in catalog)}, roles)
    examples = read_examples(tables, context.settings, catalog)
    context.progress.notices += examples.notes
    examples.require_several_labels()
    for table in tables:
        label_columns = find_label_layout(table, context.settings).columns
        document = columns.find_document_columns(table, context.settings, label_columns[0])
        roles[table] = {document.id: "id"} if document.id else {}
        for role, names in (("text", document.texts), ("labels", label_columns), ("feature", document.features)):
            roles[table] |= dict.fromkeys(names, role)
    uses = Counter(filter(None, chain.from_iterable(examples.labels)))
    once = [label for label, count in uses.items() if count == 1]
    if not catalog and 2 * len(once) > len(examples.texts) >= 20:
        context.progress.report_notice(
            f"Most documents have a label that no other has: {quote_values(once)}. Check --label-separator."
        )
    unused = sum(entry.id not in uses for entry in catalog)
    return DataSummary(
        {
            "documents": len(examples.texts),
            "repeated_texts": len(examples.texts) - len(set(examples.texts)),
            "labels": len(uses) + unused,
            "labels_with_one_example": len(once),
            "labels_without_examples": unused,
        },
        roles,
    )
