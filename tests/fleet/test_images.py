"""The serving image lacks what only training needs. Here those packages are hidden instead."""

import runpy
from pathlib import Path

from support import ADMIN_HEADERS, get_problem_detail, run_test_server

LISTS = runpy.run_path(str(Path(__file__).parents[2] / "docker" / "requirements.py"))


def test_each_image_gets_one_build_of_faiss_and_only_trainers_get_torch():
    def find_requirements(image, name):
        return [line.partition(">")[0] for line in LISTS["list_image_requirements"](image) if line.startswith(name)]

    images = ("serving", "trainer", "gpu")
    assert [find_requirements(image, "faiss") for image in images] == [["faiss-cpu"], ["faiss-cpu"], ["faiss-gpu"]]
    assert [find_requirements(image, "torch") for image in images] == [[], ["torch"], ["torch"]]


def test_a_server_without_torch_serves_and_reports_that_it_cannot_train(home, tmp_path):
    hidden = dict.fromkeys(LISTS["EXCLUDED_PACKAGES"]["serving"])
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.modules.update({hidden})\n")
    with run_test_server(home, variables={"PYTHONPATH": str(tmp_path)}) as server:
        assert server.post_label_texts("flour yeast")["results"][0]["labels"][0]["id"] == "baking"
        assert "no PyTorch" in get_problem_detail(
            server.post("/admin/models/topics/retrain", headers=ADMIN_HEADERS), 409
        )
