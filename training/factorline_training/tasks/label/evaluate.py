"""Evaluate a stored labeller on a test file."""

from factorline.errors import InputError
from factorline.io.examples import read_examples
from factorline.io.labels import LabelIdResolver
from factorline.io.table import Source
from factorline.schema.label_entry import LabelEntry
from factorline.settings import ReaderOptions
from factorline.tasks.label.documents import Documents
from factorline.tasks.label.labeller import Labeller
from factorline.tasks.label.report import LabelReport
from factorline_training.tasks.label.documents import build_label_matrix
from factorline_training.tasks.label.evaluation import (
    choose_ranking_depth,
    compute_report_metrics,
    create_report,
    evaluate_rankings,
)


def evaluate_labeller(model: Labeller, test: Source, options: ReaderOptions) -> LabelReport:
    """Evaluate the rankings that `model` serves: with the labels that edits added, and without the hidden ones."""
    overlay = model.pipeline.overlay
    if overlay.size == len(overlay.hidden):
        raise InputError("Every label of the model is hidden, so there is nothing to measure.")
    model_entries = [LabelEntry(label_id, label_id) for label_id in model.labels.ids]
    label_resolver = LabelIdResolver(model.list_catalog_entries(), model_entries)
    examples = read_examples([test], options, label_resolver, for_fields=bool(model.schema.field_names))
    records = None if examples.records is None else list(map(model.schema.select_fields, examples.records))
    documents = model.prepare_documents(Documents(examples.texts, records))
    unseen_values = model.find_unseen_values(documents)
    if unseen_values:
        examples.notes.append(f"Feature values that the model does not know: {len(unseen_values):,}.")

    # A negative example is an empty row, whether or not the model was trained on any.
    truth = build_label_matrix([list(filter(None, labels)) for labels in examples.labels], dict(model.positions))
    depth = choose_ranking_depth(truth)
    result = evaluate_rankings(model.scorer, model.pipeline, documents, truth, model.labels.counts, depth)
    labels = list(zip(model.labels.ids, model.labels.names, strict=True))
    training_document_count = model.report["training"]["documents"]
    is_exclusive = bool(model.pipeline.calibration and model.pipeline.calibration.is_exclusive)
    evaluation = compute_report_metrics(
        result, result.scores, model.threshold, training_document_count, labels, is_exclusive
    )
    return create_report("test", model.threshold, evaluation) | {"notes": examples.notes}
