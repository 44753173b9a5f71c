def test_a_label_file_that_is_reordered_renames_and_hides(jobs, train, postings, skills):
    changed = skills.iloc[::-1].assign(
        name=lambda frame: frame.name.replace("Kubernetes", "Container orchestration"),
        hidden=lambda frame: (frame.id == "docker").astype(int),
    )
    again = train(postings, labels=changed)

    def get_label_names(model, text, top):
        return {hit["id"]: hit["name"] for hit in model.label(text, top=top)["results"][0]["labels"]}

    text = "Docker images for container orchestration"
    assert get_label_names(again, text, 1) == {"kubernetes": "Container orchestration"}
    expected = get_label_names(jobs, text, 1000) | {"kubernetes": "Container orchestration"}
    assert expected.pop("docker")
    assert get_label_names(again, text, 1000) == expected
    assert "docker" not in [hit["id"] for hit in again.similar("kubernetes", top=1000)["items"]]
