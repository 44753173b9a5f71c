"""From a table's records to predictions, for serving and for the last steps of training."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import BoolArray, FloatArray, IntArray
from factorline.features.encoded_text import CnnTextFeaturizer, SequenceEncoder
from factorline.features.featurizers import TextEmbedder
from factorline.features.imputation import Imputer
from factorline.features.packing import extract_texts
from factorline.features.pipeline import FeaturePipeline
from factorline.quadratic import Quadratic
from factorline.schema.record import Record
from factorline.scoring.blend import Blend
from factorline.scoring.heads import OutputHead
from factorline.scoring.network import Network
from factorline.tasks.predict.input_notes import InputInspector, InputNotes
from factorline.tasks.predict.target import Target
from factorline.tasks.predict.unknown_columns import UnknownColumns, apply_target_link, invert_target_link

TableForm = Quadratic | Network | Blend


@dataclass(frozen=True)
class EncodedRows:
    x: csr_array
    cnn_outputs: list[FloatArray]
    """One matrix for each text column that a CNN encodes."""
    unknown_mask: BoolArray
    """(rows, columns) The cells whose features are to be imputed."""

    def select_rows(self, rows: IntArray, unknown_mask: BoolArray) -> "EncodedRows":
        """Return `rows`, which may repeat, with the cells of `unknown_mask` unknown as well."""
        cnn_outputs = [outputs[rows] for outputs in self.cnn_outputs]
        return EncodedRows(self.x[rows], cnn_outputs, self.unknown_mask[rows] | unknown_mask)


@dataclass(frozen=True)
class TableScorer:
    features: FeaturePipeline
    form: TableForm
    target: Target
    head: OutputHead
    cnns: Sequence[SequenceEncoder] = ()
    """One for each `CnnTextFeaturizer`, in order."""
    pretrained: TextEmbedder | None = None
    imputer: Imputer | None = None
    unknown_columns: UnknownColumns | None = None
    """Like `imputer`, None in a version of a format before 3, where every blank is a feature."""

    @cached_property
    def columns(self) -> list[str]:
        """The columns that have features, in the order of a mask's columns."""
        return list(self.features.schema.columns)

    def encode_records(self, records: Sequence[Record], notes: InputNotes) -> EncodedRows:
        """Encode `records`, and update `notes`. Raises CellError for a value of the wrong type."""
        x = self.features.encode_records(records, notes.ignored, self.pretrained)
        unknown_mask = self._inspector.find_unknown_cells(records, x, self._blank_is_unknown, notes)
        return EncodedRows(x, self.encode_cnn_texts(records), unknown_mask)

    def encode_cnn_texts(self, records: Sequence[Record]) -> list[FloatArray]:
        return [
            featurizer.encode_with_cnn(cnn, extract_texts(records, featurizer.column))
            for featurizer, cnn in zip(self._cnn_featurizers, self.cnns, strict=True)
        ]

    def predict_rows(self, rows: EncodedRows) -> FloatArray:
        """Return one prediction for each of `rows`: a number, a probability, or a probability for each class."""
        if self.unknown_columns is None or not rows.unknown_mask.any():
            return self.head.transform_outputs(self.form.predict(rows.x, *rows.cnn_outputs))
        predictions = self.predict_imputed(rows)
        incomplete_mask = rows.unknown_mask.any(axis=1)
        scores = apply_target_link(self.target, predictions[incomplete_mask])
        scores = self.unknown_columns.calibrate_scores(scores, rows.unknown_mask[incomplete_mask])
        predictions[incomplete_mask] = invert_target_link(self.target, scores)
        return predictions

    def predict_imputed(self, rows: EncodedRows) -> FloatArray:
        """Return the predictions, before recalibration, with imputed features for the unknown cells."""
        assert self.imputer is not None
        cnn_outputs = [
            outputs * ~rows.unknown_mask[:, self.columns.index(featurizer.column), None]
            for featurizer, outputs in zip(self._cnn_featurizers, rows.cnn_outputs, strict=True)
        ]
        x = self.imputer.impute_rows(rows.x, rows.unknown_mask)
        return self.head.transform_outputs(self.form.predict(x, *cnn_outputs))

    @cached_property
    def _blank_is_unknown(self) -> BoolArray:
        return self.unknown_columns.blank_is_unknown if self.unknown_columns else np.zeros(len(self.columns), bool)

    @cached_property
    def _inspector(self) -> InputInspector:
        return InputInspector(self.features)

    @cached_property
    def _cnn_featurizers(self) -> list[CnnTextFeaturizer]:
        return [featurizer for featurizer in self.features.featurizers if isinstance(featurizer, CnnTextFeaturizer)]
