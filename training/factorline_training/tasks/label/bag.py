"""The default labelling model: an n-gram bag, with the mention term."""

from dataclasses import dataclass

from factorline.arrays import IntArray
from factorline.retrieval.index import VectorIndex
from factorline.tasks.label.fields import TEXT_TABLE
from factorline.tasks.label.scorer import InteractionWeights, TextScorer
from factorline_training.context import TrainingContext
from factorline_training.presets import LABELLING, apply_preset, choose_preset
from factorline_training.specs import Examples, ModelSpec, TextExamples, TrainedRanker
from factorline_training.tasks.label import defaults
from factorline_training.tasks.label.corpus import Corpus, build_corpus
from factorline_training.tasks.label.dataset import LabelDataset
from factorline_training.tasks.label.fields import FittedFields, fit_fields
from factorline_training.tasks.label.relations import add_relation_group, build_relation_features


@dataclass(frozen=True)
class BagModel:
    corpus: Corpus
    fields: FittedFields | None

    @classmethod
    def prepare_training(
        cls, context: TrainingContext, dataset: LabelDataset, held_out_rows: list[IntArray]
    ) -> tuple["BagModel", Examples | TextExamples, list[ModelSpec]]:
        """Return the model's features, the examples, and a spec for each array of `held_out_rows`."""
        settings = context.settings
        feature_budget = defaults.compute_feature_budget(settings, dataset.truth.shape[1])
        report_progress = context.progress.create_span(0.05, 0.2, "Finding text features")
        corpus, examples = build_corpus(dataset.texts, dataset.truth, dataset.catalog, feature_budget, report_progress)
        fields, field_matrices = fit_fields(dataset, corpus, feature_budget, settings)
        if fields:
            examples = examples.add_fields(field_matrices, fields.dropout)
        examples = examples.add_partial_labels(dataset.partial_labels)
        preset = choose_preset(settings, LABELLING)
        relation_features = build_relation_features(dataset.catalog)
        specs = []
        for rows in held_out_rows:
            spec = defaults.create_bag_spec(corpus, examples, dataset.listed_mask, rows, settings)
            if relation_features is not None:
                spec = add_relation_group(spec, relation_features)
            specs.append(apply_preset(fields.extend_spec(spec, settings) if fields else spec, preset, settings))
        return cls(corpus, fields), examples, specs

    @property
    def feature_count(self) -> int:
        return self.corpus.vocabulary.lexicon.size - 1

    def build_scorer(self, spec: ModelSpec, trained: TrainedRanker) -> TextScorer:
        return TextScorer(
            self.corpus.vocabulary.mask_unseen_features(spec.tables[TEXT_TABLE].parts),
            self.corpus.names,
            trained.tables[TEXT_TABLE],
            VectorIndex.from_vectors(trained.vectors, trained.biases),
            InteractionWeights(trained.temperature, trained.sparse_weights),
            field_encoder=self.fields.build_encoder(spec, trained) if self.fields else None,
            combiner=trained.combiner,
        )
