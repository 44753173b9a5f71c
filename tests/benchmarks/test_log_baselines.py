from math import inf

from benchmarks.log_baselines import SECONDS_PER_DAY, LogBaselines
from benchmarks.parts.timed_logs import compare_rankings

BASKETS = [
    ("ann", 0, "tea"),
    ("ann", 1, "tea"),
    ("ann", 90, "mug"),
    ("bo", 1, "tea"),
    ("bo", 2, "pot lid"),
    ("cy", 3, "tea"),
    ("cy", 90, "mug spoon"),
    ("di", 4, "pot lid " + " ".join(f"other-{number}" for number in range(10))),
]
ROWS = [
    {"user_id": user, "item_id": item, "timestamp": day * SECONDS_PER_DAY, "basket_id": f"{user}{day}"}
    for user, day, items in BASKETS
    for item in items.split()
]


def test_each_baseline_ranks_its_own_signal_first():
    baselines = LogBaselines(ROWS)
    assert baselines.rank_bestsellers(["ann", "nobody"], inf, include_seen=True)["ann"][0] == "tea"
    assert baselines.rank_bestsellers(["ann"], 7, include_seen=True)["ann"][:2] == ["mug", "spoon"]
    assert baselines.rank_bestsellers(["ann"], 7, include_seen=False)["ann"][0] == "spoon"
    assert baselines.rank_own_items(["ann"], inf)["ann"][:2] == ["tea", "mug"]
    assert baselines.rank_own_items(["ann"], 30)["ann"][:2] == ["mug", "tea"]
    assert baselines.rank_cooccurring(["ann"], include_seen=False)["ann"][0] == "spoon"
    assert baselines.rank_successors(["ann"])["ann"][0] == "spoon"
    assert baselines.rank_basket_complements({"cart": ["pot"]}, uses_cosines=False)["cart"][0] == "lid"


def test_a_model_is_compared_with_the_best_baseline_user_by_user():
    expected = {"ann": {"a"}, "bo": {"b"}}
    metrics = compare_rankings({"ann": ["a"], "bo": ["b"]}, {"weak": {}, "strong": {"ann": ["a"]}}, expected)
    assert (metrics["best_baseline"], metrics["difference"], round(metrics["margin"], 2)) == ("strong", 0.5, 0.98)
