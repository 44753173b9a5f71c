"""Texts that are unlike the examples: with markup, with negations, off-topic or very long."""

import html
import random
import time

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import factorline_training
from factorline.schema.markup import locate_spans, strip_markup
from factorline_training.tasks.label.documents import build_label_matrix
from factorline_training.tasks.label.text_rules import fit_text_rules


def get_labels(model, text, **options):
    """Return the labels of `text` by name."""
    return {label["name"]: label for label in model.label([text], top=100, **options)["results"][0]["labels"]}


def list_mentioned_names(model, text):
    return sorted(name for name, label in get_labels(model, text).items() if label["mentioned"])


@pytest.mark.parametrize(
    ("text", "expected_words"),
    [
        ('<div class="react"><script type="text/javascript">a<b</script><P>One</P><li>two<br/>three', "One two three"),
        ("<p>C&#43;&#43;&nbsp;and R&amp;D<!-- <b>old</b> --></p><style>p {}</style>", "C++ and R&D"),
        ('<b>J</b>ava <span>SQL</span><span title="a > b">Go</span>', "Java SQL Go"),
        ("&lt;p&gt;Excel &amp;amp; Word&lt;/p&gt;", "Excel & Word"),
        ("<p>Use a &lt;div&gt; if x < 3 or y > 4</p>", "Use a <div> if x < 3 or y > 4"),
        ("List<String> in a <div>, R&D, x<y, <jo@example.org>", "List<String> in a <div>, R&D, x<y, <jo@example.org>"),
    ],
)
def test_markup_is_stripped(text, expected_words):
    assert strip_markup(text).split() == expected_words.split()


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from(["x", "é", " ", "<p>", "</b>", "&#120;", "&nbsp;", "<!--x-->", "<", "&"])), st.booleans()
)
def test_each_character_is_located_in_the_source(pieces, is_escaped):
    source = html.escape("".join(pieces)) if is_escaped else "".join(pieces)
    text = strip_markup(source)
    offsets = [offset for offset, character in enumerate(text) if character in "xé"]
    spans = locate_spans(source, [(offset, offset + 1) for offset in offsets])
    assert [html.unescape(html.unescape(source[start:end])) for start, end in spans] == [text[i] for i in offsets]
    assert spans == sorted(set(spans))


@pytest.mark.parametrize("piece", ["<a ", '<a b="', "<!--", "<script>", "<svg ", "&a", "<", "</p ", "<a b= "])
def test_unclosed_markup_takes_linear_time(piece):
    start = time.process_time()
    strip_markup("</p>" + piece * 100_000)
    assert time.process_time() - start < 1


def test_html_gets_the_labels_of_its_text_and_offsets_as_sent(jobs):
    page = '<div class="react"><script>java()</script><p>We use machine&nbsp;learning and C&#43;&#43;.</p></div>'
    labels = get_labels(jobs, page, explain=True)
    plain_labels = get_labels(jobs, "We use machine learning and C++.")
    assert [label["score"] for label in labels.values()] == [label["score"] for label in plain_labels.values()]
    assert labels["C++"]["evidence"][0]["text"] == "C&#43;&#43;"
    spans = [span for label in labels.values() for span in label["evidence"]]
    assert all(page[span["start"] : span["end"]] == span["text"] for span in spans)


def test_markup_is_not_learned(tmp_path):
    rows = [{"text": f'<p class="zebra">word{row % 2} n{row}</p>', "labels": f"l{row % 2}"} for row in range(8)]
    model = factorline_training.train(pd.DataFrame(rows), tmp_path / "version", epochs=1)
    assert "word1" in model.scorer.lexicon.words
    assert "zebra" not in model.scorer.lexicon.words


@pytest.mark.parametrize(
    ("text", "expected_names"),
    [
        ("Python developer. No Java needed.", ["Python"]),
        ("You do not need to know SQL.", []),
        ("You don’t need any prior experience with machine learning or Java, only Python.", ["Python"]),
        ("Java experience is not required, but Python is.", ["Python"]),
        ("Excel isn't necessary", []),
        ("Python, not Java", ["Python"]),
        ("Neither Java nor SQL", []),
        ("Keine Java Kenntnisse nötig", []),
        ("No Java at first. Java comes later.", ["Java"]),
        ("Not only Java", ["Java"]),
        ("Including but not limited to Java", ["Java"]),
        ("Do not apply without SQL", ["SQL"]),
        ("Remote: no\nJava developer", ["Java"]),
        ("No experience needed for Python", ["Python"]),
        ("Java developers do not need a degree", ["Java"]),
        ("A yes-no Python quiz", ["Python"]),
        ("No", []),
    ],
)
def test_a_negated_name_is_not_mentioned(jobs, text, expected_names):
    assert list_mentioned_names(jobs, text) == expected_names
    batch_results = jobs.label(["Java is not", text, "needed Java no"], top=100)["results"]
    assert sorted(label["name"] for label in batch_results[1]["labels"] if label["mentioned"]) == expected_names


def test_a_negated_name_scores_clearly_lower(jobs):
    assert get_labels(jobs, "Python developer for our tools. Java needed.")["Java"]["score"] > 0.9
    assert get_labels(jobs, "Python developer for our tools. No Java needed.")["Java"]["score"] < jobs.threshold


def test_negation_is_ignored_where_negated_labels_apply(jobs):
    texts = ["How to live without Java", "Java for beginners"] * 4
    labels = {"topic": [["java"], ["java"]] * 4, "requirement": [["sql"], ["java"]] * 4}
    truth = {kind: build_label_matrix(lists, dict(jobs.positions)) for kind, lists in labels.items()}
    assert not fit_text_rules(jobs.scorer, texts, truth["topic"], uses_encoder=False).masks_negated_names
    assert fit_text_rules(jobs.scorer, texts, truth["requirement"], uses_encoder=False).masks_negated_names


def test_most_off_topic_texts_pass_no_threshold(jobs):
    texts = [
        "My grandmother bakes wonderful apple pies every autumn.",
        "The python swallowed a goat, and dozed under the banyan until dusk.",
        "Off we go to see the penguins and giraffes, with sandwiches and lemonade.",
    ]
    results = jobs.label(texts, threshold=jobs.threshold)["results"]
    assert sum(not result["labels"] for result in results) >= 2
    edited = jobs.edited([{"id": "terraform", "name": "Terraform"}])
    assert get_labels(edited, texts[1], threshold=jobs.threshold) == {}
    assert "Terraform" in get_labels(edited, f"{texts[0]} Terraform", threshold=jobs.threshold)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("python", "Python"),
        ("Wir suchen einen Entwickler mit Python", "Python"),
        ("A fintech startup in Berlin seeks a backend developer who loves go and distributed systems", "Go"),
    ],
)
def test_unknown_words_do_not_hide_an_intended_name(jobs, text, name):
    assert name in get_labels(jobs, text, threshold=jobs.threshold)


@pytest.mark.parametrize("word_count", [20, 500, 30_000])
def test_a_name_in_the_last_sentence_passes_at_every_length(jobs, word_count):
    words = random.Random(0).choices(
        ["our", "company", "has", "a", "long", "history", "with", "friendly", "customers"], k=word_count
    )
    text = " ".join(words) + ". You must know Docker."
    label = get_labels(jobs, text, explain=True)["Docker"]
    assert label["score"] > jobs.threshold
    assert label["evidence"][0]["text"] == "Docker"
    batch_labels = jobs.label(["SQL " * 200, text], top=100)["results"][1]["labels"]
    assert next(hit["score"] for hit in batch_labels if hit["name"] == "Docker") == pytest.approx(
        label["score"], abs=1e-5
    )


def test_selected_token_ranges_equal_a_scan_of_their_text(jobs):
    scanner = jobs.scorer.scanner
    scan = scanner.scan_texts(["unknownish python developers", "we need pythonistas , and nurses"])
    selected = scan.select_ranges(np.array([1, 5]), np.array([3, 8]))
    expected = scanner.scan_texts(["python developers", "need pythonistas ,"])
    for name in expected.__slots__:
        assert np.array_equal(getattr(selected, name), getattr(expected, name)), name


def test_vectors_have_unit_length_and_follow_the_topic(jobs):
    texts = ["Night nurse for a ward", "<p>Patient care in a hospital</p>", "Python backend developer", ""]
    vectors = np.array(jobs.embed(texts)["vectors"])
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1)
    assert vectors[0] @ vectors[1] > vectors[0] @ vectors[2] + 0.3
    assert jobs.embed("Patient care in a hospital")["vectors"][0] == pytest.approx(vectors[1], abs=1e-6)
