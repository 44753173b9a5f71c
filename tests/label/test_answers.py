"""What a trained labeller answers, for ordinary and for awkward texts."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from factorline.errors import InputError, NotFoundError

POSTING = "Backend developer wanted. You will write Python services, tune SQL queries and ship them with Docker."


def get_labels(model, text, **options):
    return model.label([text], **options)["results"][0]["labels"]


def get_label_ids(model, text, **options):
    return [hit["id"] for hit in get_labels(model, text, **options)]


def test_named_skills_come_first_and_are_marked(jobs):
    hits = get_labels(jobs, POSTING)
    assert (
        {hit["id"] for hit in hits[:3]}
        == {hit["id"] for hit in hits if hit["mentioned"]}
        == {"python", "sql", "docker"}
    )
    assert all(hit["score"] > jobs.threshold for hit in hits[:3])


@pytest.mark.parametrize("blank", ["", "  \n", "?!"])
def test_a_text_without_words_gets_no_labels_and_disturbs_no_other(jobs, blank):
    results = jobs.label([POSTING, blank, {"id": 7, "text": "Java developer"}])["results"]
    assert [result["labels"] for result in results] == [
        get_labels(jobs, POSTING),
        [],
        get_labels(jobs, "Java developer"),
    ]
    assert [result["id"] for result in results] == [None, None, "7"]
    assert get_labels(jobs, blank) == []


@pytest.mark.parametrize("text", ["qzx 1234567890", "the and of", "Apply now", "xkcdq zzyzx vvvv 99887766 " * 50])
def test_gibberish_stays_under_the_threshold(jobs, text):
    assert all(0 <= hit["score"] < jobs.threshold for hit in get_labels(jobs, text))


def test_threshold_and_top_at_their_extremes(jobs):
    assert get_labels(jobs, POSTING, threshold=1.0) == []
    assert sorted(get_label_ids(jobs, POSTING, top=10_000)) == jobs.labels.ids


def test_short_and_symbolic_names_stay_apart(jobs):
    assert set(get_label_ids(jobs, "We use C# and R")[:2]) == {"csharp", "r"}
    mentioned = {
        hit["name"] for hit in get_labels(jobs, "C++, Go and .NET in our R&D lab", top=100) if hit["mentioned"]
    }
    assert mentioned == {"C++", "Go", ".NET"}


@pytest.mark.parametrize("line_end", ["\n", "\r", "\r\n", "\u2028"])
def test_line_ends_are_only_spaces(jobs, line_end):
    assert get_labels(jobs, POSTING.replace(". ", f".{line_end}") + line_end) == get_labels(jobs, POSTING)


def test_a_skill_at_the_end_of_a_long_text_is_found(jobs):
    text = "we are a friendly team with good pay and more " * 2000 + "You must know Kubernetes."
    alone = get_labels(jobs, text)
    assert any(hit["id"] == "kubernetes" and hit["mentioned"] for hit in alone[:3])
    assert jobs.label([POSTING, text, POSTING])["results"][1]["labels"] == alone


def test_a_score_depends_on_neither_top_nor_batch(jobs, postings):
    texts = list(postings.text)
    together = jobs.label(texts, top=40)["results"]
    assert [result["labels"][:3] for result in together] == [get_labels(jobs, text, top=3) for text in texts]


def test_the_shortlist_matches_brute_force(jobs, postings):
    scorer = jobs.scorer
    encoded = scorer.encode_batch(list(postings.text))
    full = encoded.queries.astype(float) @ scorer.index.vectors[:, :-1].T + scorer.index.vectors[:, -1]
    full[encoded.mention_keys >> 26, encoded.mention_keys % 2**26] += encoded.mention_scores
    best, scores = scorer.rank_labels(encoded, 10)
    np.testing.assert_array_equal(best, np.argsort(-full)[:, :10])
    np.testing.assert_allclose(scores, np.take_along_axis(full, best, 1), atol=1e-4)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.one_of(st.text(max_size=8), st.sampled_from(["Python", "machine learning", "C#", " ", "İ"]))))
def test_any_text_gets_ordered_probabilities_and_true_offsets(jobs, parts):
    text = " ".join(parts)
    hits = get_labels(jobs, text, explain=True)
    scores = [hit["score"] for hit in hits]
    assert scores == sorted(scores, reverse=True) and all(0 <= score <= 1 for score in scores)
    for span in (span for hit in hits for span in hit["evidence"]):
        assert text[span["start"] : span["end"]] == span["text"] != ""


def test_explain_points_at_the_name_or_at_telling_words(jobs):
    text = "🙂 Straße team seeks Machine  Learning help"
    evidence = {hit["name"].lower(): hit["evidence"] for hit in get_labels(jobs, text, explain=True)}
    assert evidence["machine learning"][0]["text"] == "Machine  Learning"
    implied = get_labels(jobs, "Join us on Monday to look after patients on the ward", explain=True)[0]
    assert implied["evidence"][0]["text"] in {"patients", "ward"}


def test_similar_labels_are_related(jobs):
    items = jobs.similar("docker", top=3)["items"]
    assert "kubernetes" in [item["id"] for item in items] and "docker" not in [item["id"] for item in items]
    with pytest.raises(NotFoundError, match="nope"):
        jobs.similar("nope")


@pytest.mark.parametrize(
    ("documents", "options", "cause"),
    [
        ([{"body": "x"}], {}, "no text"),
        ([None], {}, "no text"),
        (["x"], {"top": 0}, "top"),
        (["x"], {"threshold": 30}, "0 to 1"),
    ],
)
def test_bad_calls_name_their_cause(jobs, documents, options, cause):
    with pytest.raises(InputError, match=cause):
        jobs.label(documents, **options)
