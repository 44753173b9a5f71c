"""Run the example notebook in a real kernel."""

import os

import nbformat
from nbclient import NotebookClient

from manual import ROOT

FINAL_CHECKS = """
assert result["classes"] == predictions["class"].head(3).tolist()
assert max(abs(predictions["score"].head(3) - result["scores"])) < 1e-5
assert (predictions["class"] == test["cultivar"]).mean() > 0.9

from factorline.bulk import BulkOptions, predict_file

predict_file(model, test, Path("out.parquet"), BulkOptions(), print)
"""


def test_the_notebook_goes_from_a_data_frame_to_a_served_model(tmp_path):
    notebook = nbformat.read(ROOT / "examples/quickstart.ipynb", as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(FINAL_CHECKS))
    progress_bars = []

    class RecordingClient(NotebookClient):
        def process_message(self, message, *arguments):
            if message["msg_type"] == "update_display_data":
                progress_bars.append(message["content"]["data"]["text/html"])
            return super().process_message(message, *arguments)

    environment = {name: value for name, value in os.environ.items() if not name.startswith("FACTORLINE_")}
    environment |= {"no_proxy": "*", "IPYTHONDIR": str(tmp_path / "ipython")}
    RecordingClient(notebook, timeout=300).execute(cwd=tmp_path, env=environment)

    (training_cell,) = (cell for cell in notebook.cells if "factorline_training.train(" in cell.source)
    assert "confusion_matrix" in training_cell.outputs[-1]["data"]["text/html"]
    assert any('<progress value="1.000">' in html for html in progress_bars)
    assert "<progress" not in progress_bars[-1]
