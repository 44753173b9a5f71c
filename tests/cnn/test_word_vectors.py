"""word2vec and vector files."""

import gzip
from collections import Counter

import numpy as np
import pytest
from scipy.sparse import csr_array

from factorline.errors import InputError
from factorline.features.text.scanner import TextScanner
from factorline_training.features.words import initialization
from factorline_training.features.words.vector_file import read_vectors
from factorline_training.progress import ProgressReporter
from file_builders import create_zip


def find_nearest_neighbors(vectors):
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return (unit @ unit.T - 2 * np.eye(len(unit))).argmax(axis=1)


def test_word2vec_brings_words_of_one_topic_together_and_a_seed_fixes_it():
    random = np.random.default_rng(0)
    texts = [" ".join(f"t{index % 10}w{word}" for word in random.integers(0, 8, 12)) for index in range(600)]
    words = initialization.select_frequent_words(Counter([*" ".join(texts).split(), "once"]))
    assert len(words) == 80
    sequences = initialization.encode_sequences(
        TextScanner({word: index for index, word in enumerate(words, 1)}, {}, {}, {}), texts
    )
    vectors = initialization.create_word_vectors(words, sequences, {}, seed=1)
    assert not vectors[0].any()
    assert [words[index][:2] for index in find_nearest_neighbors(vectors[1:])] == [word[:2] for word in words]
    assert np.array_equal(vectors, initialization.create_word_vectors(words, sequences, {}, seed=1))
    assert not np.array_equal(vectors, initialization.create_word_vectors(words, sequences, {}, seed=2))


def test_labels_that_go_together_start_together():
    random = np.random.default_rng(0)
    truth = (np.arange(40) // 5 == np.arange(800)[:, None] % 8) & (random.random((800, 40)) < 0.7)
    assert (
        find_nearest_neighbors(initialization.train_label_vectors(csr_array(truth), 16, 0)) // 5 == np.arange(40) // 5
    ).all()


@pytest.mark.parametrize(
    "content",
    [
        b"Egg 1 2\negg 9 9\nother 0 0\nat home 7 7\nat 3 4e0\n",
        b"\xef\xbb\xbf3 2\r\negg 1 2 \r\n\r\nat 3 4 \r\n",
        gzip.compress(b"egg\t1\t2\nat\t3\t4"),
    ],
)
def test_vector_files_as_the_tools_write_them(content, tmp_path):
    (tmp_path / "v.txt").write_bytes(content)
    vectors = read_vectors(tmp_path / "v.txt", {"egg", "at", "absent"})
    assert {word: vector.tolist() for word, vector in vectors.items()} == {"egg": [1, 2], "at": [3, 4]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"at 1 2\negg 1\n", "line 2 does not end in 2 finite"),
        (b"at 1 2\negg 1 nan\n", "line 2 does not end in 2 finite"),
        (b"word,a,b\n", "line 1 gives vectors of 0 numbers"),
        (b"some plain words\n", "line 1 does not end in 2 finite"),
        (b"ei 1 2\n", "none of the texts' 1 words"),
    ],
)
def test_a_bad_vector_file_is_named(content, message, tmp_path):
    (tmp_path / "v.txt").write_bytes(content)
    with pytest.raises(InputError, match=message):
        initialization.read_given_vectors(tmp_path / "v.txt", ["egg"], [], ProgressReporter(None))


@pytest.mark.parametrize("dimensions", [4, 300])
def test_given_vectors_of_any_width_keep_their_neighbours(dimensions):
    centers = np.linalg.qr(np.random.default_rng(0).standard_normal((dimensions, 4)))[0].T
    given_vectors = {f"w{index}": centers[index // 3] for index in range(12)}
    vectors = initialization.create_word_vectors([*given_vectors, "absent"], None, given_vectors, seed=0)
    assert vectors.shape == (14, 50)
    assert vectors[-1].any()
    assert (find_nearest_neighbors(vectors[1:-1]) // 3 == np.arange(12) // 3).all()


def test_a_no_break_space_is_a_word_and_a_zip_is_named(tmp_path):
    (tmp_path / "v.txt").write_text("\xa0 1 2\negg 3 4\n", encoding="utf-8")
    assert {word: list(vector) for word, vector in read_vectors(tmp_path / "v.txt", {"1", "egg"}).items()} == {
        "egg": [3, 4]
    }
    (tmp_path / "v.zip").write_bytes(create_zip({"50d.txt": "egg 3 4\n", "100d.txt": "egg 3 4\n"}))
    with pytest.raises(InputError, match="is a zip"):
        read_vectors(tmp_path / "v.zip", {"egg"})
