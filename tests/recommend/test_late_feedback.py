import numpy as np

from factorline_training.progress import ProgressReporter
from factorline_training.tasks.recommend.pairs import clean_event_days


def test_a_few_clicks_long_after_the_log_are_its_latest_events():
    """The year 2100 is still an outlier."""
    log = np.linspace(18_000, 18_030, 2000)
    days = clean_event_days(np.append(log, [20_000, 20_000, 20_000.0001, 47_500]), ProgressReporter(None))
    assert np.isnan(days[-1])
    assert log[-1] < days[-4] < days[-2] < log[-1] + 1
