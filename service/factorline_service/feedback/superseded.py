"""Between a file and feedback about one document or row, the later write wins."""

from collections.abc import Callable, Iterator

from factorline.subjects import SubjectHasher, SubjectKind
from factorline_service.db.feedback import FeedbackFilter, StoredFeedback
from factorline_service.feedback.file_erasure import find_subject_columns, open_stored_table
from factorline_service.feedback.task_behaviors import TASK_BEHAVIORS
from factorline_service.feedback.validator import get_reader_options
from factorline_service.home import Home
from factorline_service.storage.inputs import StoredFile, TrainingInputs

_BATCH_SIZE = 2048
_SUPERSEDING_KINDS: tuple[SubjectKind, ...] = ("document", "text")
_HASHER = SubjectHasher()


def read_current_feedback(
    home: Home, model: str, inputs: TrainingInputs, notify: Callable[[str], object]
) -> Iterator[StoredFeedback]:
    """Yield the feedback for a training with `inputs`, oldest first, unless a later file has the same id or text.

    `notify` is called at the end with a message if any feedback was superseded.
    """
    id_column = inputs.settings.get("id_column") or "id"
    earlier_feedback = FeedbackFilter(last_position=max(inputs.feedback_positions.values(), default=0))
    # For each subject of such feedback, the feedback position at which a file with that subject last arrived.
    file_positions = {
        digest: 0
        for example in home.feedback.read_examples(model, earlier_feedback)
        for digest in _hash_feedback(example, id_column)
    }
    for file in inputs.data if file_positions else ():
        position = inputs.feedback_positions.get(file.sha256)
        if position:
            for digest in _hash_file(home, model, inputs, file):
                if digest in file_positions:
                    file_positions[digest] = max(file_positions[digest], position)

    superseded_count = 0
    for example in home.feedback.read_examples(model, FeedbackFilter(last_position=inputs.feedback)):
        digests = _hash_feedback(example, id_column) if file_positions else []
        if all(file_positions.get(digest, 0) < example.position for digest in digests):
            yield example
        else:
            superseded_count += 1
    if superseded_count:
        notify(f"{superseded_count:,} examples of feedback are not used, since a later file has their id or text.")


def _hash_feedback(example: StoredFeedback, id_column: str) -> list[str]:
    values = TASK_BEHAVIORS[example.task].get_subjects(example.row, id_column)
    return [_HASHER.compute_hashes(kind, str(value))[0] for kind, value in values.items() if value is not None]


def _hash_file(home: Home, model: str, inputs: TrainingInputs, file: StoredFile) -> Iterator[str]:
    with open_stored_table(home, model, inputs, file) as table:
        subject_columns = find_subject_columns(table, get_reader_options(inputs.settings))
        for kind in _SUPERSEDING_KINDS:
            names = subject_columns.get(kind)
            if names:
                for batch in table.read_batches(names, _BATCH_SIZE):
                    for cells in zip(*batch, strict=True):
                        yield _HASHER.compute_hashes(kind, "\n".join(filter(None, cells)))[0]
