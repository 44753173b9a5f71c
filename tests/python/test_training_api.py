"""`train` without `out`, its keywords, and the display of reports."""

import copy
import gc
import inspect
import json
import os
from html.parser import HTMLParser

import polars as pl
import pytest

import factorline
from factorline.errors import InputError
from factorline.settings import Settings
from factorline.tasks.report_html import render_report
from factorline_training import evaluate, train
from factorline_training.keywords import SettingsKeywords
from support import generate_bills, run_factorline

MARKUP = '<img src=x onerror="a()">&amp;'


class HtmlContent(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags = set()
        self.texts = []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, text):
        self.texts.append(text)


def test_a_model_without_out_lasts_as_long_as_its_copies_and_can_be_saved_and_imported(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    frame = pl.DataFrame(generate_bills())
    model = train(frame, target="total", model="fm")
    assert capfd.readouterr() == ("", "")
    assert list(tmp_path.iterdir()) == []
    expected = model.score(frame[:5])["scores"]
    assert "rmse" in evaluate(model, frame)._repr_html_()

    temporary_path = model.version_directory.path
    model = copy.copy(model)
    child_pid = os.fork()
    if not child_pid:
        del model
        gc.collect()
        os._exit(0)
    os.waitpid(child_pid, 0)
    gc.collect()
    model.save("saved/bills")
    with pytest.raises(InputError, match="never overwritten"):
        model.save("saved/bills")
    del model
    gc.collect()
    assert not temporary_path.parent.exists()
    assert factorline.load("saved/bills").score(frame[:5])["scores"] == expected

    home = tmp_path / "home"
    assert "Version 1 of bills is active" in run_factorline(home, "import", "saved/bills").stdout
    assert factorline.load(home / "models/bills/versions/1").score(frame[:5])["scores"] == expected
    assert factorline.load("saved/bills").settings["model"] == "fm"
    assert "damaged" in run_factorline(home, "import", "saved", status=1).stderr


def test_every_setting_is_a_typed_keyword_of_train():
    """After adding a field to `Settings`, add it to `SettingsKeywords`."""
    assert SettingsKeywords.__annotations__.keys() == Settings.model_fields.keys()
    assert inspect.signature(train).parameters.keys() >= Settings.model_fields.keys()
    with pytest.raises(InputError, match="trget"):
        train(pl.DataFrame({"a": [1]}), trget="a")


@pytest.mark.parametrize(
    ("fixture_name", "metric_path", "baseline"),
    [
        ("labeller", ["p@1"], "popular"),
        ("recommender", ["known", "ndcg@10"], "popular"),
        ("predictor", ["rmse"], "constant"),
    ],
)
def test_a_report_displays_each_metric_beside_its_baseline(request, fixture_name, metric_path, baseline):
    model = request.getfixturevalue(fixture_name)
    assert model.report == json.loads(json.dumps(model.report))
    assert model._repr_html_() == model.report._repr_html_()
    values = [model.report["metrics"], model.report[baseline]]
    for key in metric_path:
        values = [value[key] for value in values]
    texts = HtmlContent(model._repr_html_()).texts
    header = texts[texts.index("metric") :]
    row = texts[texts.index(" / ".join(metric_path)) :]
    assert [row[1], row[header.index(baseline)]] == [f"{value:,.3f}" for value in values]


def test_users_text_in_a_report_stays_text():
    report = {
        "task": "predict",
        "measured_on": "test",
        "rows": 2,
        "metrics": {"accuracy": 0.5},
        "confusion_matrix": {"classes": [MARKUP, "b"], "counts": [[1, 0], [1, 0]]},
        "importance": [{"column": MARKUP, "importance": 1.0}],
        "training": {"columns": {MARKUP: "text"}, "crosses": [[MARKUP, "b"]], "target": MARKUP},
        "notes": [MARKUP],
    }
    content = HtmlContent(render_report(report))
    assert "img" not in content.tags
    assert sum(MARKUP in text for text in content.texts) == 7
