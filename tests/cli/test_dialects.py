import json

from support import run_factorline


def test_an_option_for_a_new_file_leaves_the_old_files_as_they_were_read(tmp_path):
    home = tmp_path / "home"
    french = tmp_path / "fr.csv"
    polish = tmp_path / "pl.csv"
    french.write_text("text,labels\nbeurre frais,Crème;a/b\nchêne vert,Forêt\n", encoding="cp1252")
    polish.write_text("text,labels\nmiasto,Łódź/Kraków\n", encoding="cp1250")
    run_factorline(home, "train", "m", french, "--encoding", "cp1252")
    run_factorline(home, "train", "m", polish, "--encoding", "cp1250", "--label-separator", "/")
    first = json.loads(run_factorline(home, "predict", "m", french).stdout.splitlines()[0])
    assert {label["id"] for label in first["labels"]} == {"Crème", "a/b", "Forêt", "Łódź", "Kraków"}
