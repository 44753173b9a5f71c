"""Parquet and xlsx output of prediction jobs and of the feedback export."""

import io
from threading import Event

import pandas as pd
import pytest

from factorline.errors import NotFoundError
from factorline.settings import ReaderOptions
from factorline_service.api.routers.bulk import _create_result_response
from factorline_service.feedback.erasure import create_tombstones, purge_deleted_data
from factorline_service.jobs.prediction import submit_prediction
from factorline_service.jobs.run import run_queued_job
from factorline_service.jobs.submit import Upload
from factorline_service.storage.prediction_jobs import PredictionOptions
from support import ADMIN_HEADERS, run_factorline, run_test_server


def read_frame(source, output_format):
    return (
        pd.read_parquet(source)
        if output_format == "parquet"
        else pd.read_excel(source, dtype=object, engine="calamine")
    )


@pytest.mark.parametrize("output_format", ["parquet", "xlsx"])
def test_a_job_writes_the_format_and_a_deletion_removes_the_result(shop_records, output_format):
    upload = Upload("users.csv", io.BytesIO(b"user_id\n007\nu9\n"))
    job = submit_prediction(
        shop_records, "shop", upload, PredictionOptions(format=output_format, top=1), ReaderOptions()
    )
    run_queued_job(shop_records, job, Event())
    create_tombstones(shop_records, "shop", "recommend", {"user": ["u8"]})
    purge_deleted_data(shop_records, "shop")
    assert read_frame(_create_result_response(shop_records, job).path, output_format)["id"].tolist() == ["007", "u9"]

    create_tombstones(shop_records, "shop", "recommend", {"user": ["u9"]})
    purge_deleted_data(shop_records, "shop")
    with pytest.raises(NotFoundError, match="has since been deleted"):
        _create_result_response(shop_records, job)


def test_feedback_is_exported_in_the_requested_format(bills_copy, tmp_path):
    examples = [{"customer": customer, "product": "toys", "guests": 2, "total": 3.5} for customer in ("007", "=1+1")]
    with run_test_server(bills_copy) as server:
        server.post("/v1/models/bills/feedback", headers=ADMIN_HEADERS, json={"examples": examples}).raise_for_status()
        response = server.get("/admin/models/bills/feedback?format=xlsx", headers=ADMIN_HEADERS)
    run_factorline(bills_copy, "feedback", "export", "bills", "--out", tmp_path / "out.parquet")
    for frame in (read_frame(io.BytesIO(response.content), "xlsx"), read_frame(tmp_path / "out.parquet", "parquet")):
        assert frame[list(examples[0])].to_dict("records") == examples


def test_an_archive_needs_the_zip_extension(bills_copy, tmp_path):
    assert "Use .zip" in run_factorline(bills_copy, "backup", tmp_path / "home.tar.gz", status=1).stderr
    assert not (tmp_path / "home.tar.gz").exists()
