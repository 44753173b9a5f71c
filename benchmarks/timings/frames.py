"""Data frames and the scikit-learn estimators, in this process."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import factorline
import factorline_training
from benchmarks.timings import Timings, measure_median, time_call
from benchmarks.workloads.base import Workload
from factorline.errors import InputWarning

_SMALL_FIT_ROW_COUNT = 100


def time_by_data_size(version: Path, workload: Workload, files: dict[str, Path]) -> Timings:
    import pandas

    yield "report as HTML", measure_median(partial(time_call, factorline.load(version)._repr_html_))
    if workload.preset != "fast":
        return
    frames: dict[str, Any] = {role: pandas.read_csv(path) for role, path in files.items()}
    data = frames.pop("data")
    settings: dict[str, Any] = workload.settings
    yield "train, data frame", time_call(factorline_training.train, data, progress=False, **frames, **settings)
    if workload.task == "predict":
        from factorline_training.estimators import TableRegressor

        y = data.pop(settings["target"])
        row_count = round(_SMALL_FIT_ROW_COUNT * workload.scale)
        fit_regressor = partial(time_call, TableRegressor().fit, data[:row_count], y[:row_count])
        yield "TableRegressor.fit, a fiftieth of the rows", measure_median(fit_regressor)


def time_by_request_size(version: Path, workload: Workload, count: int) -> Timings:
    import pandas
    import polars

    model = factorline.load(version)
    rows = workload.generate_input_rows(10 * count)

    def time_prediction(frame: Any, **options: Any) -> float:
        with warnings.catch_warnings(action="ignore", category=InputWarning):
            return measure_median(partial(time_call, model.predict, frame, **options))

    yield "predict, 10 N rows of pandas", time_prediction(pandas.DataFrame(rows))
    yield "predict, 10 N rows of polars", time_prediction(polars.DataFrame(rows))
    yield "predict with explain, N rows of pandas", time_prediction(pandas.DataFrame(rows[:count]), explain=True)
