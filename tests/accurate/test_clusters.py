"""Cluster embeddings: k-means, the offsets against a reference, and a model that has them."""

import itertools

import numpy as np
import pandas as pd

import factorline_training
from factorline.arrays import normalize_vectors
from factorline.encoders.pretrained.clusters import ClusterEmbeddings
from factorline_training.pretrained.clusters import compute_cluster_weights, fit_centroids


def generate_unit_vectors(count, seed=0):
    return normalize_vectors(np.random.default_rng(seed).normal(size=(count, 16)).astype(np.float32))


def test_no_centroid_is_the_vector_of_one_text_however_often_it_is_repeated():
    texts = generate_unit_vectors(400)
    centroids = fit_centroids(np.concatenate((texts, texts[:50].repeat(20, axis=0))), label_count=100, seed=0)
    assert 32 <= len(centroids) <= 100
    assert (centroids @ texts.T).max() < 0.97


def test_few_labels_or_few_texts_have_no_clusters():
    assert fit_centroids(generate_unit_vectors(2000), label_count=20, seed=0) is None
    assert fit_centroids(generate_unit_vectors(100), label_count=2000, seed=0) is None
    assert fit_centroids(generate_unit_vectors(1).repeat(500, axis=0), label_count=2000, seed=0) is None


def test_served_offsets_and_training_weights_equal_the_formula():
    centroids = generate_unit_vectors(60)
    texts = generate_unit_vectors(30, seed=1)
    generator = np.random.default_rng(2)
    rows = generator.integers(-127, 128, (60, 16), dtype=np.int8)
    scales = generator.random(60, dtype=np.float32) / 127
    expected_weights = np.exp(8 * texts.astype(float) @ centroids.T)
    expected_weights = np.maximum(expected_weights - np.sort(expected_weights, axis=1)[:, [-24]], 0)
    expected_weights /= np.linalg.norm(expected_weights, axis=1, keepdims=True)
    np.testing.assert_allclose(compute_cluster_weights(centroids, texts).toarray(), expected_weights, atol=1e-5)
    offsets = ClusterEmbeddings(rows, scales, np.ones(60, dtype=np.float32), centroids).compute_offsets(texts)
    np.testing.assert_allclose(offsets, expected_weights @ (rows * scales[:, None]), atol=1e-4)


def test_a_model_with_clusters_scores_the_same_alone_and_in_a_batch(documents, unseen_labels, tmp_path):
    locations = "kitchen forest school harbour desert church airport garden hospital library".split()  # noqa: SIM905
    pairs = itertools.product(documents.to_dict("records")[::2], enumerate(locations))
    rows = [
        {"text": f"{row['text']} in the {location}", "labels": f"{row['labels']}{index}"}
        for row, (index, location) in pairs
    ]
    model = factorline_training.train(pd.DataFrame(rows), tmp_path / "version", preset="accurate", device="cpu")
    assert model.scorer.text_embedding.clusters
    texts = [f"{text} in the forest" for text in unseen_labels]
    results = model.label(texts, explain=True)["results"]
    assert results == [model.label([text], explain=True)["results"][0] for text in texts]
    top_ids = [result["labels"][0]["id"] for result in results]
    expected_ids = [f"{label}1" for label in unseen_labels.values()]
    assert np.count_nonzero(np.array(top_ids) == expected_ids) >= 9
