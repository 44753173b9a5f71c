"""Report a training's progress to a listener."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from factorline.job_config import Progress, ProgressListener

_MIN_INTERVAL_SECONDS = 0.25


@dataclass
class ProgressReporter:
    listener: ProgressListener | None
    notices: list[str] = field(default_factory=list)
    _fraction: float = 0.0
    _message: str = ""
    _last_report_time: float = 0.0

    def create_subtask(self, start: float, end: float, message: str) -> "ProgressReporter":
        """Return a reporter whose whole range is shown as `message` between the fractions `start` and `end`."""
        report_fraction = self.create_span(start, end, message)
        return ProgressReporter(lambda progress: report_fraction(progress.fraction))

    def create_span(self, start: float, end: float, message: str) -> Callable[[float], None]:
        """Return a callback that maps a step's progress from 0 to 1 onto the fractions from `start` to `end`."""
        return lambda fraction: self.report_stage(start + (end - start) * fraction, message)

    def report_stage(self, fraction: float, message: str) -> None:
        """Report `fraction`, which never decreases. Repetitions of one `message` are rate-limited."""
        self._fraction = max(fraction, self._fraction)
        now = time.monotonic()
        if self.listener and (message != self._message or now > self._last_report_time + _MIN_INTERVAL_SECONDS):
            self._message = message
            self._last_report_time = now
            self.listener(Progress(fraction=self._fraction, message=message))

    def report_loss(self, loss: float) -> None:
        """Add the validation `loss` of one epoch to the learning curve."""
        if self.listener:
            self.listener(Progress(fraction=self._fraction, message=self._message, loss=loss))

    def report_notice(self, message: str) -> None:
        """Report a decision or a warning. `message` also goes into the report's `notes`."""
        self.notices.append(message)
        if self.listener:
            self.listener(Progress(fraction=self._fraction, message=message, notice=True))
