"""Each experiment of the two papers: its data, its models as options of `factorline train`, and the paper's metrics."""

from typing import NamedTuple

from benchmarks.papers.synthetic import KINDS


class Experiment(NamedTuple):
    title: str
    options: str
    paper: tuple[float | None, ...] = ()
    """The published metrics, in the order of the table's columns."""


_TOWERS = "--target=saved --dimensions=15"
_QUADRATIC = {
    "convex-diagonal": Experiment("Convex, with the diagonal", "--model=convex --diagonal", (0.93,)),
    "convex": Experiment("Convex, without it", "--model=convex", (0.93,)),
    "fm": Experiment("FM", "--model=fm", (0.93,)),
}
EXPERIMENTS: dict[str, dict[str, Experiment]] = {
    "bank": {
        "shallow": Experiment("Shallow", "--model=structured", (0.54,)),
        "deep-out-relu": Experiment("Deep-out, ReLU", "--model=deep-out --activation=relu", (0.72,)),
        "deep-out": Experiment("Deep-out, linear", "--model=deep-out"),
        "neural": Experiment("Neural", "--model=neural"),
        "default": Experiment("The default", ""),
    },
    "flights": {
        "shallow": Experiment("Shallow", "--model=structured", (1349.47,)),
        "deep-out": Experiment("Deep-out, linear", "--model=deep-out", (1337.0,)),
        "neural": Experiment("Neural", "--model=neural"),
        "default": Experiment("The default", ""),
    },
    "citeulike": {
        "mf": Experiment("MF", f"{_TOWERS} --model=mf", (0.9046, None)),
        "deep-in": Experiment(
            "Deep-in, titles as bags",
            f"{_TOWERS} --model=deep-in --items=ITEMS --column-type=item_id=ignore",
            (0.9401, 0.9124),
        ),
        "recommend": Experiment("`recommend`, ids alone", "--task=recommend"),
        "recommend-text": Experiment("`recommend`, with titles", "--task=recommend --items=ITEMS"),
    },
    "citeulike-a": {
        "deep-in-cnn": Experiment("Deep-in with the CNN", "--model=deep-in-cnn --negatives=empirical", (0.9124,)),
        "tagspace": Experiment("TagSpace", "--model=tagspace"),
        "default": Experiment("The default", ""),
    },
    "yelp": {
        "mf": Experiment("MF", "--model=mf", (1.561,)),
        "review": Experiment("Review model, CNN", "--model=review", (0.480,)),
        "review-bag": Experiment("Review model, bag of words", "--model=review --encoder=text=layer"),
        "default": Experiment("The default", ""),
        "accurate": Experiment("The accurate preset, frozen", "--preset=accurate --no-fine-tune"),
        "fine-tuned": Experiment("The accurate preset, fine-tuned", "--preset=accurate --fine-tune"),
    },
    "ml-100k": {
        **_QUADRATIC,
        "convex-seed": Experiment("Convex, without it, from another start", "--model=convex --seed=1"),
        "default": Experiment("The default", ""),
    },
    **dict.fromkeys(KINDS, _QUADRATIC),
}
"""By data set and row. ITEMS stands for the set's table of items."""
