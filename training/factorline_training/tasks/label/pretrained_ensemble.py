"""The `accurate` preset: a model on pretrained embeddings, combined with the base model by fitted weights."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import FloatArray
from factorline.artifacts.directory import VersionDirectory
from factorline.encoders.dense import DenseEncoder
from factorline.encoders.pretrained.clusters import ClusterEmbeddings
from factorline.encoders.pretrained.encoder import PretrainedEncoder
from factorline.encoders.pretrained.text_embedding import TextEmbedding
from factorline.features.text.names import build_label_text, list_label_names
from factorline.retrieval.index import VectorIndex
from factorline.tasks.label.documents import Documents
from factorline.tasks.label.scorer import InteractionWeights, TextScorer
from factorline_training.context import TrainingContext
from factorline_training.coordination.coordinator import coordinate_training
from factorline_training.pretrained.clusters import compute_cluster_weights, fit_centroids
from factorline_training.pretrained.preparation import FineTuningDataset, write_encoder
from factorline_training.progress import ProgressReporter
from factorline_training.specs import EmbeddingSpec, GroupSpec, ModelSpec, TrainedRanker
from factorline_training.tasks.label import ensemble_weights
from factorline_training.tasks.label.dataset import LabelDataset
from factorline_training.tasks.label.documents import DocumentExamples

_EPOCHS = 10
_DROPOUT = 0.2
_TEMPERATURE_FACTOR = 1.6
_CLUSTER_GROUP = "clusters"


@dataclass
class PretrainedEnsemble:
    """The models on the pretrained encoder's vectors, and the weights that combine each with its base model."""

    models: list[TrainedRanker]
    """One for each fold, and last the one that is trained on all rows."""
    log_counts: list[FloatArray]
    """For each of `models`, the logarithm of each label's number of training examples."""
    center: FloatArray
    centroids: FloatArray | None
    held_out_vectors: dict[str, FloatArray]
    """The encoder's output for each held-out text, so that none is encoded twice."""
    encoder: PretrainedEncoder
    is_fine_tuned: bool
    version: VersionDirectory
    progress: ProgressReporter
    weights: FloatArray = field(default_factory=ensemble_weights.PRIOR_WEIGHTS.copy)

    def fit_weights(self, base_scorer: TextScorer, documents: Documents, truth: csr_array) -> None:
        """Fit `weights` on the validation `documents`. If the pretrained model gets none, remove the encoder."""
        model = self.models[0]
        index = VectorIndex.from_vectors(model.vectors, model.biases)
        queries = self._create_text_embedding(model, 1.0).encode(documents.texts)
        self.weights = ensemble_weights.fit_ensemble_weights(
            base_scorer, index, queries, self.log_counts[0], documents, truth
        )
        if not self.weights[1]:
            PretrainedEncoder.remove_from_draft(self.version)
            self.progress.report_notice(
                "The pretrained encoder does not help on the validation rows, so it is left out."
            )

    def combine_scorer(self, base_scorer: TextScorer, fold: int) -> TextScorer:
        """Return a scorer for the weighted sum of `base_scorer` and the model of `fold`.

        The sum of two dot products is the dot product of the concatenated vectors, so one index serves both models.
        """
        base_weight, pretrained_weight, mention_weight, frequency_weight = self.weights.tolist()
        if not pretrained_weight:
            return base_scorer
        model = self.models[fold]
        base_vectors = base_scorer.index.vectors
        vectors = np.hstack((base_vectors[:, :-1], model.vectors)) / math.sqrt(2)
        biases = (
            base_weight * base_vectors[:, -1]
            + pretrained_weight * model.biases
            + frequency_weight * self.log_counts[fold]
        )
        sparse_weights = mention_weight * base_scorer.interaction.sparse_weights
        temperature = math.sqrt(2) * base_weight * base_scorer.interaction.temperature
        index = VectorIndex.from_vectors(vectors, biases)
        scorer = base_scorer.replace_labels(base_scorer.names, index, sparse_weights)
        scorer.interaction = InteractionWeights(temperature, sparse_weights)
        scorer.text_embedding = self._create_text_embedding(model, math.sqrt(2) * pretrained_weight)
        return scorer

    def _create_text_embedding(self, model: TrainedRanker, weight: float) -> TextEmbedding:
        clusters = None
        if self.centroids is not None:
            clusters = ClusterEmbeddings(**vars(model.tables[_CLUSTER_GROUP]), centroids=self.centroids)
        return TextEmbedding(
            encoder=self.encoder,
            projection=DenseEncoder(self.center),
            clusters=clusters,
            scale=weight * model.temperature,
            uses_encoder_vocabulary=True,
            cached_vectors=self.held_out_vectors,
        )


def fit_pretrained_ensemble(
    context: TrainingContext,
    version: VersionDirectory,
    dataset: LabelDataset,
    examples: DocumentExamples,
    base_specs: list[ModelSpec],
) -> PretrainedEnsemble:
    """Write the encoder into `version`, and train a model on its vectors for each of `base_specs`.

    `base_specs` has one spec for each fold, and last the one for all rows. A fine-tuned encoder has been trained on
    the rows of the later folds, so then only the first and the last are used.
    """
    progress = context.progress
    training_rows = base_specs[0].rows
    labelled_rows = training_rows[np.diff(dataset.truth.indptr)[training_rows] > 0]
    labelled_texts = [dataset.texts[row] for row in labelled_rows.tolist()]
    fine_tuning_dataset = FineTuningDataset(labelled_texts, dataset.truth[labelled_rows])
    encoder, is_fine_tuned = write_encoder(
        version, context.settings, dataset.texts, progress, fine_tuning_dataset, context.trainer
    )
    if is_fine_tuned:
        base_specs = [base_specs[0], base_specs[-1]]

    progress_start = 0.5 if is_fine_tuned else 0.2
    report_progress = progress.create_span(progress_start, 0.7, "Reading the texts with the pretrained encoder")
    text_vectors = encoder.encode(dataset.texts, report_progress)
    projection = DenseEncoder(text_vectors.mean(axis=0))
    name_vectors = _embed_label_names(dataset, encoder, projection)
    held_out_rows = np.concatenate(dataset.split.list_folds())
    held_out_vectors = {dataset.texts[row]: text_vectors[row] for row in held_out_rows.tolist()}

    embeddings = projection.encode(text_vectors)
    label_count = int(np.count_nonzero(base_specs[0].counts))
    centroids = fit_centroids(embeddings[training_rows], label_count, context.settings.seed)
    features: dict[str, csr_array | FloatArray] = {"text": embeddings}
    if centroids is not None:
        features[_CLUSTER_GROUP] = compute_cluster_weights(centroids, embeddings)
    # Without the mention term, this model's errors correlate less with the base model's, so the ensemble gains more.
    examples = replace(examples, features=features, mention_indptr=np.zeros_like(examples.mention_indptr))
    specs = [_create_pretrained_spec(spec, name_vectors, centroids) for spec in base_specs]
    return PretrainedEnsemble(
        models=_train_models(context, specs, examples),
        log_counts=[np.log(np.maximum(spec.counts, 1)) for spec in base_specs],
        center=projection.center,
        centroids=centroids,
        held_out_vectors=held_out_vectors,
        encoder=encoder,
        is_fine_tuned=is_fine_tuned,
        version=version,
        progress=progress,
    )


def _embed_label_names(dataset: LabelDataset, encoder: PretrainedEncoder, projection: DenseEncoder) -> FloatArray:
    """Return the embedding of each label's names and description, or zeros if it has neither."""
    label_texts = list(map(build_label_text, list_label_names(dataset.catalog), dataset.catalog))
    has_text = np.array([bool(text) for text in label_texts])
    vectors = np.zeros((len(label_texts), len(projection.center)), dtype=np.float32)
    if has_text.any():
        vectors[has_text] = projection.encode(encoder.encode([text for text in label_texts if text]))
    return vectors


def _train_models(context: TrainingContext, specs: list[ModelSpec], examples: DocumentExamples) -> list[TrainedRanker]:
    *fold_specs, final_spec = specs
    has_validation_rows = len(fold_specs[0].validation_rows) > 0
    progress = context.progress.create_subtask(0.7, 0.8, "Fitting the pretrained group")
    with (
        context.trainer.open_auxiliary_client() as client,
        coordinate_training(client, has_validation_rows, progress) as coordinator,
    ):
        coordinator.start_training(fold_specs[0], final_spec, (examples, examples))
        validation_model = coordinator.fit_validation_model()
        final_model = coordinator.get_final_model()
        return [validation_model, *coordinator.fit_more_models(fold_specs[1:]), final_model]


def _create_pretrained_spec(base_spec: ModelSpec, name_vectors: FloatArray, centroids: FloatArray | None) -> ModelSpec:
    """A label's vector is its name's plus a learned one, so a label without examples keeps the pretrained vector."""
    label_count, dimensions = name_vectors.shape
    schedule = base_spec.schedule
    tables = {"labels": EmbeddingSpec(label_count, start_length=0.1, rate=0.4)}
    groups = [GroupSpec("text", "dense", "labels", dropout=_DROPOUT)]
    if centroids is not None:
        tables[_CLUSTER_GROUP] = EmbeddingSpec(len(centroids), start_length=0.05, rate=0.1)
        groups.append(GroupSpec(_CLUSTER_GROUP, "bag", _CLUSTER_GROUP, dropout=0.3))
    return replace(
        base_spec,
        tables=tables,
        query_groups=groups,
        candidate_groups=[GroupSpec("id", "ids", "labels"), GroupSpec("name", "dense", "labels")],
        candidate_features={"id": base_spec.candidate_features["id"], "name": name_vectors},
        dimensions=dimensions,
        schedule=replace(schedule, epochs=_EPOCHS, temperature=_TEMPERATURE_FACTOR * schedule.temperature),
        objective="softmax",
        interaction="dot",
        non_negative=False,
    )
