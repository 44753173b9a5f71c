"""Generated data and requests for each task, at any scale. The timings and the soak are made of them."""

from benchmarks.workloads.base import Workload
from benchmarks.workloads.label import LabelWorkload
from benchmarks.workloads.predict import PredictWorkload
from benchmarks.workloads.recommend import RecommendWorkload

WORKLOADS: dict[str, type[Workload]] = {kind.task: kind for kind in (LabelWorkload, RecommendWorkload, PredictWorkload)}
