import json
import shutil
from zipfile import ZIP_BZIP2

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import factorline
from factorline.errors import FactorlineError, InputError, VersionError
from factorline_service.errors import ConflictError
from factorline_service.feedback.erasure import create_tombstones
from factorline_service.home import Home
from factorline_service.jobs.submit import submit_training
from factorline_service.lifecycle import scheduling
from factorline_service.lifecycle.prune import prune_versions
from factorline_service.lifecycle.transfer import export_version, import_version
from factorline_service.storage.inputs import TrainingInputs
from lifecycle.helpers import (
    BILL,
    SETTINGS,
    add_feedback,
    add_fixture_version,
    list_data_file_names,
    list_version_numbers,
    repack_archive,
)

MANIFEST = "version/manifest.json"
INDEX = "factorline.json"


@pytest.fixture
def exported(store, tmp_path):
    export_version(store, "bills", None, tmp_path / "bills.zip", with_data=True)
    return tmp_path / "bills.zip"


@pytest.fixture
def empty(tmp_path):
    return Home(tmp_path / "empty")


def score_bill(home, number=1):
    return factorline.load(home.storage.get_version_directory("bills", number)).score([BILL])


def test_a_version_without_its_data_scores_the_same_and_cannot_retrain(store, empty, tmp_path):
    add_feedback(store, 3)
    export_version(store, "bills", add_fixture_version(store), tmp_path / "plain.zip")
    imported = import_version(empty, tmp_path / "plain.zip")
    assert imported[:3] == ("bills", 1, True)
    assert [file.name for file in imported.missing_inputs.files] == ["bills-0.csv"]
    assert score_bill(empty) == score_bill(store)
    assert TrainingInputs.model_validate(empty.models.get_version("bills", 1).inputs) == TrainingInputs(
        settings=SETTINGS
    )
    for retrain in (
        lambda: submit_training(empty, "bills"),
        lambda: scheduling.update_schedule(empty, "bills", {"every_hours": 1}),
    ):
        with pytest.raises(ConflictError, match="without its data"):
            retrain()


def test_a_version_with_its_data_has_the_same_inputs(store, exported, empty):
    assert import_version(empty, exported).missing_inputs is None
    assert empty.models.get_version("bills", 1).inputs == store.models.get_version("bills", 1).inputs
    assert list_data_file_names(empty) == ["bills-0.csv"]


def test_a_label_file_alone_is_all_the_data_that_a_version_needs(store, empty, tmp_path):
    add_fixture_version(store, "topics", seeds=(), like="topics", labels=True)
    export_version(store, "topics", None, tmp_path / "topics.zip", with_data=True)
    assert import_version(empty, tmp_path / "topics.zip").missing_inputs is None


def test_a_prune_during_an_import_cannot_leave_a_version_without_its_data(store, exported, monkeypatch, wait):
    add_fixture_version(store, seeds=[1])
    wait(10)
    stage = store.storage.files.stage_path
    with monkeypatch.context() as racing, pytest.raises(ConflictError, match="Import it again"):
        racing.setattr(
            store.storage.files, "stage_path", lambda directory: prune_versions(store, "bills", 0) and stage(directory)
        )
        import_version(store, exported)
    assert import_version(store, exported).version == 3
    assert list_data_file_names(store) == ["bills-0.csv", "bills-1.csv"]


def test_a_model_that_exists_keeps_its_active_version_and_its_task(store, exported):
    assert import_version(store, exported)[1:3] == (2, False)
    assert store.models.get_active_number("bills") == 1
    assert import_version(store, exported, activate=True).version == store.models.get_active_number("bills") == 3
    add_fixture_version(store, "topics", like="topics")
    with pytest.raises(ConflictError, match="label model"):
        import_version(store, exported, "topics")


def test_an_export_contains_no_deleted_user(store, empty, tmp_path):
    add_fixture_version(store, "shop", seeds=(), like="shop")
    create_tombstones(store, "shop", "recommend", {"user": ["007"]})
    export_version(store, "shop", None, tmp_path / "shop.zip")
    import_version(empty, tmp_path / "shop.zip")
    shop = factorline.load(empty.storage.get_version_directory("shop", 1))
    assert [shop.recommend(user)["source"] for user in ("007", "7")] == ["popular", "personal"]


def test_export_neither_overwrites_nor_copies_damaged_files(store, exported, tmp_path):
    with pytest.raises(InputError, match="never overwritten"):
        export_version(store, "bills", None, exported)
    target = store.storage.get_version_directory("bills", 1) / "target.json"
    target.write_bytes(target.read_bytes()[::-1])
    with pytest.raises(VersionError, match="checksum"):
        export_version(store, "bills", None, tmp_path / "damaged.zip")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bills.zip", "home"]


def edit_json_member(member, change):
    def apply_change(members):
        value = json.loads(members[member])
        change(value)
        members[member] = json.dumps(value)

    return apply_change


def add_escaping_member(members):
    edit_json_member(
        MANIFEST, lambda manifest: manifest["files"].update({"../../../../x": {"bytes": 1, "sha256": ""}})
    )(members)
    members["version/../../../../x"] = "x"


def reverse_member(part):
    return lambda members: members.update({name: members[name][::-1] for name in members if part in name})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (reverse_member("target.json"), "target.json does not match its checksum"),
        (reverse_member("bills-0.csv"), "bills-0.csv does not match its checksum"),
        (reverse_member(INDEX), "unreadable"),
        (lambda members: members.pop("version/report.json"), "report.json' is missing"),
        (lambda members: members.pop(INDEX), "not written by"),
        (lambda members: members.update(zeros=bytes(5_000_000)), "would unpack to"),
        (add_escaping_member, "cannot name a file"),
        (edit_json_member(MANIFEST, lambda manifest: manifest.update(format=99)), "newer"),
        (edit_json_member(MANIFEST, lambda manifest: manifest.update(task="label")), "cannot be loaded"),
        (edit_json_member(INDEX, lambda index: index.update(format=99)), "newer"),
        (edit_json_member(INDEX, lambda index: index.update(kind="backup")), "factorline restore"),
        (edit_json_member(INDEX, lambda index: index.update(model="../x")), "cannot name a model"),
        (edit_json_member(INDEX, lambda index: index.pop("inputs")), "incomplete"),
        (
            edit_json_member(INDEX, lambda index: index["inputs"]["data"][0].update(name="../x")),
            "cannot name a data file",
        ),
        (
            edit_json_member(INDEX, lambda index: index["inputs"]["data"][0].update(sha256="..")),
            "cannot name a data file",
        ),
        (edit_json_member(INDEX, lambda index: index["inputs"]["settings"].update(epochs=-1)), "epochs"),
    ],
)
def test_a_bad_archive_is_refused_and_leaves_nothing(exported, empty, tmp_path, change, cause):
    with pytest.raises(FactorlineError, match=cause):
        import_version(empty, repack_archive(exported, change))
    assert not empty.models.get_active_numbers()
    assert not list(tmp_path.rglob("x"))
    assert [path.parent.name for path in empty.root.glob("*/*")] == ["owner"]


def test_unreferenced_members_are_never_extracted(exported, empty, tmp_path):
    strays = {"../x": "x", str(tmp_path / "x"): "x", "version/x": "x"}
    import_version(empty, repack_archive(exported, lambda members: members.update(strays)))
    assert list_version_numbers(empty) == [1]
    assert not list(tmp_path.rglob("x"))


def test_an_unbounded_method_and_a_full_disk_are_refused_before_unpacking(exported, empty, monkeypatch):
    with pytest.raises(InputError, match="other than Deflate"):
        import_version(empty, repack_archive(exported, lambda _: None, ZIP_BZIP2))
    usage = shutil.disk_usage(exported)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(InputError, match="1,000 free"):
        import_version(empty, exported)


@settings(
    derandomize=True, deadline=None, max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@example(offset=-5, bits=128, cut=False)  # The offset of the table of contents.
@given(offset=st.integers(-1500, 1500), bits=st.integers(1, 255), cut=st.booleans())
def test_a_flipped_byte_or_a_truncation_gives_a_plain_error_or_the_same_version(
    store, exported, empty, offset, bits, cut
):
    content = bytearray(exported.read_bytes())
    content[offset] ^= bits
    changed = exported.with_name("changed.zip")
    changed.write_bytes(content[:offset] if cut else content)
    try:
        number = import_version(empty, changed).version
    except InputError as error:
        assert "changed.zip" in str(error)
    else:
        assert score_bill(empty, number) == score_bill(store)
