"""The pipeline as a process: a `TrainingJobConfig` line in, `Progress` lines out. It exits when its input closes."""

import sys

import factorline_training


def main() -> int:
    factorline_training.warm_up()
    from factorline.job_config import TrainingJobConfig
    from factorline.job_process import run_job_process

    return run_job_process(TrainingJobConfig, factorline_training.run_job)


if __name__ == "__main__":
    sys.exit(main())
