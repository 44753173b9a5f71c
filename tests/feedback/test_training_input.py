"""Feedback reaches a training in a form that it reads beside the model's own files."""

from dataclasses import replace

import numpy as np
import pytest

from factorline.errors import InputError
from factorline.io.events import read_events
from factorline.job_config import TrainingJobConfig
from factorline.settings import Settings
from factorline.tasks.predict.target import Target
from factorline_service.feedback.ingestion import store_feedback, validate_feedback
from factorline_service.feedback.online_model import load_online_model
from factorline_service.home import Home
from factorline_service.jobs.training_feedback import add_feedback_and_edits, snapshot_inputs
from factorline_service.storage.inputs import TrainingInputs
from support import write_csv


def test_events_join_a_log_with_columns_and_a_time_format_of_its_own(shop_records, tmp_path):
    names = {"user_column": "wer", "item_column": "was", "event_column": "wie", "time_column": "wann"}
    chosen = names | {"time_format": "%d/%m/%Y", "target": "stars"}
    home = shop_records
    model = load_online_model(shop_records, "shop")
    model.settings |= chosen
    row = {"wer": "a", "was": "7", "wie": "like", "wann": "02/01/1970", "stars": "4,5"}
    store_feedback(home, "shop", validate_feedback(model, [row, {"user_id": "b", "item_id": "7", "weight": 1.125}]))

    log = write_csv(tmp_path / "log.csv", [row | {"wann": "03/01/1970"}])
    inputs = snapshot_inputs(home, "shop", TrainingInputs(data=[home.storage.put_data("shop", log)], settings=chosen))
    store_feedback(home, "shop", validate_feedback(model, [{"user_id": "too late", "item_id": "7"}]))
    config = TrainingJobConfig(data=[log], settings=Settings(**chosen), out=tmp_path / "out")
    config = add_feedback_and_edits(home, "shop", inputs, config, tmp_path, print)
    events = read_events(list(map(config.get_source, config.data)), config.settings)
    assert (events.users.values, events.id_columns) == (["a", "b"], {"user": "wer", "item": "was"})
    assert events.days[[0, 2]].tolist() == [1, 2]
    assert events.days[1] > 20_000
    np.testing.assert_equal([events.targets, events.amounts], [[4.5, np.nan, 4.5], [np.nan, 1.125, np.nan]])


def test_a_yes_or_no_target_takes_only_what_training_can_read(bills_copy):
    model = load_online_model(Home(bills_copy), "bills")

    def validate_targets(*targets):
        examples = validate_feedback(model, [{"guests": 1, "total": target} for target in targets]).examples
        return [example.row["total"] for example in examples]

    model.target = Target("total", ["kept", "churned"])
    assert validate_targets("Churned ", True, False) == ["churned", "churned", "kept"]
    with pytest.raises(InputError, match="must be 'kept' or 'churned'"):
        validate_targets("paused")
    model.target = replace(model.target, binary_values=["0", "1"], signed=True)
    assert validate_targets(1.0, "no") == ["1", "0"]
