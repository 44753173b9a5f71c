"""Turn a user's request into a queued job."""

import shutil
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, BinaryIO, NamedTuple, get_args

from factorline.errors import InputError, NotFoundError
from factorline_service.db.jobs import Job, JobKind
from factorline_service.db.models import can_train
from factorline_service.errors import ConflictError
from factorline_service.home import Home
from factorline_service.lifecycle.job_lease import acquire_lease, recover_jobs, remove_job_files
from factorline_service.storage.inputs import TrainingInputs, TrainingRequest, UpdateMode
from factorline_service.storage.storage import get_data_key, receive_file
from factorline_service.user_settings import validate_user_settings


class Upload(NamedTuple):
    name: str
    content: BinaryIO


def submit_training(home: Home, model: str, **request: Any) -> str:
    """Queue a training for any server or worker, and return the job id. See `reserve_training_job` for `request`."""
    if not home.redis:
        require_trainer()
    with reserve_training_job(home, model, **request) as job:
        home.jobs.update_job(job, is_foreground=False)
    home.notify_change()
    return job.id


def require_trainer() -> None:
    if not find_spec("torch"):
        raise ConflictError(
            "This installation only serves: it has no PyTorch, so it cannot train. Use the full installation or the "
            "`trainer` image, here or as a `factorline worker`."
        )


@contextmanager
def reserve_training_job(
    home: Home,
    model: str,
    *,
    data: Sequence[Upload] = (),
    tables: Mapping[str, Upload] | None = None,
    settings: dict[str, Any] | None = None,
    mode: str = "append",
    force: bool = False,
) -> Iterator[Job]:
    """Validate the request and store its files. No other process can start the job until the block exits."""
    home.models.check_name(model)
    settings = validate_user_settings(settings or {})
    if mode not in get_args(UpdateMode):
        raise InputError(f"The mode must be append or replace, not {mode!r}.")
    if not data:
        _require_training_data(home, model, mode, set(tables or ()))

    with reserve_job(home, model, "train") as job:
        job_directory = home.storage.get_job_directory(job.id)
        data_files = [receive_file(job_directory, *upload) for upload in data]
        side_tables = {role: receive_file(job_directory, *upload) for role, upload in (tables or {}).items()}
        inputs = TrainingInputs(
            data=[file for file, _ in data_files],
            tables={role: file for role, (file, _) in side_tables.items()},
            settings=settings,
            feedback_positions={file.sha256: home.feedback.get_last_position(model) for file, _ in data_files},
        )
        # The row references the files before they are stored, so that no cleanup removes them as orphans.
        request = TrainingRequest(inputs=inputs, mode=mode, force=force)
        home.jobs.update_job(job, request=request.model_dump(mode="json"))
        for file, local_path in (*data_files, *side_tables.values()):
            home.storage.files.put_file(get_data_key(model, file), local_path)
        yield job


def _require_training_data(home: Home, model: str, mode: str, table_roles: set[str]) -> None:
    """Without new data, a training needs the model's stored data, or a label file for a zero-shot labeller."""
    active_number = home.models.get_active_numbers().get(model)
    if not active_number:
        if "labels" in table_roles:
            return
        raise NotFoundError(f"There is no model named {model!r} to retrain. Give a data file to create it.")
    if mode == "replace" and not table_roles:
        raise InputError("The mode replace needs a data file or a side table to replace the model's.")
    if not can_train(TrainingInputs.model_validate(home.models.get_version(model, active_number).inputs)):
        raise ConflictError(f"The active version of {model!r} came without its data. Give a data file to retrain on.")


@contextmanager
def reserve_job(home: Home, model: str, kind: JobKind) -> Iterator[Job]:
    """Create a leased job with an empty directory. The row comes first, so that recovery cleans up after a crash."""
    recover_jobs(home)
    job_id = uuid.uuid4().hex
    with acquire_lease(home, job_id):
        home.jobs.add_job(job_id, model, kind)
        job = home.jobs.get_job(job_id)
        try:
            home.storage.get_job_directory(job_id).mkdir(parents=True)
            yield job
        except BaseException as error:
            shutil.rmtree(home.storage.get_job_directory(job_id), ignore_errors=True)  # First: it frees disk space.
            if isinstance(error, KeyboardInterrupt):
                home.jobs.end_job(job, "cancelled", "The job was interrupted.")
            else:
                home.jobs.end_job(job, "failed", f"The job could not be started: {error}")
            remove_job_files(home, job_id)
            raise
        shutil.rmtree(home.storage.get_job_directory(job_id), ignore_errors=True)
