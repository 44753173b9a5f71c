"""What people do in the console, by the roles and names that a screen reader would announce."""

import json
import shutil

import pytest
from playwright.sync_api import expect

from factorline_service.home import Home
from lifecycle.helpers import FIXTURE_MODELS
from support import (
    ADMIN_HEADERS,
    ADMIN_TOKEN,
    TOPICS,
    generate_bills,
    generate_documents,
    list_category_items,
    run_factorline,
    run_test_server,
    wait_until,
    write_csv,
)

MARKUP = '<img src=x onerror="alert(1)"><b>bold</b>'


def get_button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def open_tab(page, name):
    page.get_by_role("navigation", name="This model").get_by_role("link", name=name).click()


def sign_in(page, key=ADMIN_TOKEN):
    page.get_by_label("Key or admin token").fill(key)
    page.keyboard.press("Enter")


def label_text(page, text):
    page.get_by_label("Text", exact=True).fill(text)
    page.keyboard.press("Control+Enter")
    expect(get_button(page, "New text")).to_be_visible()


def pick_option(page, field, typed, option):
    page.get_by_role("combobox", name=field).fill(typed)
    expect(page.get_by_role("option").first).to_contain_text(option)
    page.keyboard.press("Enter")


def get_feedback(server):
    return [
        json.loads(line) for line in server.get("/admin/models/topics/feedback", headers=ADMIN_HEADERS).iter_lines()
    ]


@pytest.fixture
def own_server(home):
    with run_test_server(home) as running:
        yield running


def test_labels_are_ranked_with_their_words_marked_after_wide_characters(visit, server):
    text = "🍞🥐𝒳 we need flour and yeast, and know Topic sailing: mast, keel"
    response = server.post_label_texts(text, explain=True)
    likely = {hit["id"]: hit for hit in response["results"][0]["labels"] if hit["score"] >= response["threshold"]}
    page = visit(server)
    page.get_by_role("link", name="topics").click()
    label_text(page, text)

    expect(page.get_by_role("region", name="Mentioned in the text").locator("strong")).to_have_text(["Topic sailing"])
    implied = page.get_by_role("region", name="Implied by the text").get_by_role("listitem")
    expect(implied.locator("strong")).to_have_text(["Topic baking"])
    expect(page.get_by_text(f"recommended threshold, {response['threshold']:.0%}")).to_be_visible()
    expect(page.get_by_text("not calibrated")).to_have_count(0)
    document = page.get_by_role("group", name="Text with highlights")
    assert document.text_content() == text
    implied.hover()
    expect(document.locator("mark.mentioned")).to_have_count(0)
    marked = set(document.locator("mark.implied").all_text_contents())
    assert {"flour", "yeast"} <= marked <= {span["text"] for span in likely["baking"]["evidence"]}


def test_a_dropped_file_is_labelled_and_a_damaged_one_is_explained(visit, server):
    page = visit(server, "models/topics", refusals=[422])
    page.get_by_label("Choose a file").set_input_files({"name": "a.pdf", "mimeType": "", "buffer": b"%PDF-1.7 cut"})
    expect(page.get_by_role("alert")).to_contain_text("a.pdf")

    dropped = page.evaluate_handle(
        """() => {
          const transfer = new DataTransfer();
          transfer.items.add(new File(["<p>flour, <i>yeast</i> and dough</p>"], "recipe.html"));
          return transfer;
        }"""
    )
    page.get_by_role("region", name="Document").dispatch_event("drop", {"dataTransfer": dropped})
    expect(get_button(page, "Accept Topic baking")).to_be_visible()
    expect(page.get_by_role("group", name="Text with highlights")).to_have_text("flour, yeast and dough")


def test_corrections_ask_for_a_key_and_count_once_when_an_answer_is_lost(visit, own_server):
    key = own_server.post("/admin/keys", headers=ADMIN_HEADERS, json={"name": "desk", "scope": "feedback"}).json()[
        "token"
    ]
    page = visit(own_server, "models/topics", refusals=[401, 403, 502])
    text = "flour yeast mast keel"
    label_text(page, text)
    get_button(page, "Reject Topic sailing").click()
    get_button(page, "Accept all").click()
    pick_option(page, "Add a missing label", "åsa", "Topic Åsa")
    expect(page.get_by_role("region", name="Added by you")).to_contain_text("Topic Åsa")
    get_button(page, "Send corrections").click()

    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("does not know this key")
    page.route("**/feedback", lambda route: (route.fetch(), route.fulfill(status=502)), times=1)
    sign_in(page, key)
    expect(page.get_by_role("region", name="Labels").get_by_role("alert")).to_contain_text("502")
    get_button(page, "Send corrections").click()
    expect(page.get_by_text("Saved.")).to_be_visible()
    (stored,) = get_feedback(own_server)
    assert (stored["text"], sorted(stored["accepted"]), stored["rejected"]) == (text, ["baking", "Åsa"], ["sailing"])
    page.get_by_label("Only the accepted labels apply").check()
    get_button(page, "Send corrections").click()
    expect(page.get_by_text("Saved.")).to_be_visible()
    assert sorted(get_feedback(own_server)[1]["labels"]) == ["baking", "Åsa"]

    open_tab(page, "Versions")
    expect(page.get_by_role("heading", name="Sign in to see this page")).to_be_visible()
    get_button(page, "Sign out").click()
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0


def test_retrain_compare_roll_back_and_promote(visit, own_server, home, tmp_path):
    page = visit(own_server, "models/topics/training", signed_in=True)
    page.get_by_label("Or after this many corrections").fill("5000")
    get_button(page, "Save the schedule").click()
    expect(page.get_by_text("The schedule is saved.")).to_be_visible()
    page.get_by_label("Choose: Examples").set_input_files(
        write_csv(tmp_path / "more.csv", generate_documents(60, seed=5))
    )
    expect(page.get_by_role("region", name="Preview")).to_contain_text("60 rows")
    get_button(page, "Retrain").click()
    expect(page.get_by_role("img", name="Learning curve")).to_be_visible()
    expect(page.get_by_text("Version 3 is live.")).to_be_visible()
    assert own_server.list_served_files() == ["topics.csv", "more.csv", "names.csv"]
    assert "preset" not in Home(home).models.get_version("topics", 3).inputs["settings"], "Nobody chose one."

    page.get_by_role("link", name="See its figures").click()
    metrics = page.get_by_role("table", name="Figures").get_by_role("columnheader")
    expect(metrics).to_have_text(["Figure", "Version 3", "Version 2", "Baseline"])
    expect(page.get_by_role("img", name="Precision and recall").locator("polyline")).to_have_count(5)
    expect(page.get_by_role("img", name="Calibration")).to_be_visible()
    get_button(page, "Roll back to version 1").click()
    get_button(page.get_by_role("dialog"), "Roll back").click()
    expect(page.get_by_role("row", name="Version 1 Live")).to_be_visible()
    assert own_server.get_served_version() == "1"

    open_tab(page, "Training")
    expect(page.get_by_label("Paused")).to_be_checked()
    expect(page.get_by_label("Or after this many corrections")).to_have_value("5000")
    open_tab(page, "Versions")
    get_button(page, "Promote version 3").click()
    get_button(page.get_by_role("dialog"), "Promote").click()
    expect(page.get_by_role("row", name="Version 3 Live")).to_be_visible()
    assert own_server.get_served_version() == "3"


def test_saving_a_schedule_does_not_undo_a_pause_that_came_after_the_page(visit, own_server):
    own_server.put("/admin/models/topics/schedule", headers=ADMIN_HEADERS, json={"every_hours": 24}).raise_for_status()
    page = visit(own_server, "models/topics/training", signed_in=True)
    page.get_by_label("Hours between trainings").fill("48")
    own_server.post_rollback().raise_for_status()
    for paused in (True, False):
        with page.expect_response("**/schedule") as saved:
            get_button(page, "Save the schedule").click()
        assert (saved.value.json()["every_hours"], saved.value.json()["paused"]) == (48, paused)
        expect(page.get_by_text("Paused. " if paused else "On. ").filter(has_text="correction")).to_be_visible()
        expect(page.get_by_label("Paused")).to_be_checked(checked=paused)
        page.get_by_label("Paused").uncheck()


def test_where_predictions_need_a_key_the_console_asks_for_it_first(visit, home):
    """With --trust-proxy the rules are those beyond loopback, and no port is opened to the network."""
    with run_test_server(home, "--trust-proxy", "127.0.0.1") as server:
        key = server.post("/admin/keys", headers=ADMIN_HEADERS, json={"name": "desk"}).json()["token"]
        page = visit(server, refusals=[401, 403])
        get_button(page.get_by_role("main"), "Sign in").click()
        sign_in(page, key)
        page.get_by_role("link", name="topics").click()
        label_text(page, "flour yeast dough")
        get_button(page, "Accept Topic baking").click()
        get_button(page, "Send corrections").click()
        expect(page.get_by_role("dialog")).to_contain_text("feedback scope")
        sign_in(page)
        expect(page.get_by_text("Saved.")).to_be_visible()
        open_tab(page, "Versions")
        expect(page.get_by_role("row", name="Version 2 Live")).to_be_visible()
        get_button(page, "Sign out").click()
        expect(page.get_by_role("heading", name="Sign in to see this page")).to_be_visible()


def test_long_names_leave_the_buttons_in_sight(visit, own_server):
    name = "W" * 100
    entries = [{"id": "baking", "name": name, "description": name * 5, "synonyms": [name * 2]}]
    own_server.put("/admin/models/topics/catalog", headers=ADMIN_HEADERS, json={"entries": entries}).raise_for_status()
    own_server.post("/admin/keys", headers=ADMIN_HEADERS, json={"name": name}).raise_for_status()
    page = visit(own_server, signed_in=True)
    for address, verb in (("models/topics/catalog", "Edit"), ("keys", "Revoke")):
        page.goto(f"/#/{address}")
        for width in (360, 700, 1280):
            page.set_viewport_size({"width": width, "height": 700})
            box = get_button(page, f"{verb} {name}").bounding_box()
            assert box["x"] + box["width"] < width, address


def test_a_prediction_job_is_not_shown_as_a_training(visit, server):
    page = visit(server, "keys", signed_in=True)
    jobs = [
        {"job": "1", "kind": kind, "model": kind, "state": "queued", "created_at": 0} for kind in ("train", "predict")
    ]
    page.route("**/admin/jobs", lambda route: route.fulfill(json={"jobs": jobs}))
    page.goto("/#/")
    expect(page.get_by_role("table", name="Trainings").locator("td:nth-child(2)")).to_have_text(["train"])


def test_a_training_is_cancelled(visit, own_server):
    page = visit(own_server, signed_in=True)
    ahead, job = (own_server.post_retrain(json={"epochs": 200, "seed": seed}) for seed in (2, 3))
    page.goto(f"/#/jobs/{job}")
    get_button(page, "Cancel").click()
    get_button(page, "Cancel the training").click()
    expect(page.get_by_text("The training was cancelled")).to_be_visible()
    assert own_server.get_job_record(job)["state"] == "cancelled"
    own_server.post(f"/admin/jobs/{ahead}/cancel", headers=ADMIN_HEADERS)


def test_catalogue_edits_are_live_and_markup_stays_text(visit, own_server):
    page = visit(own_server, "models/topics/catalog", signed_in=True)
    get_button(page, "Edit Topic baking").click()
    page.get_by_label("Name").fill(MARKUP)
    page.get_by_label("Description").fill(MARKUP)
    get_button(page, "Save").click()
    expect(page.get_by_role("row").filter(has_text=MARKUP)).to_be_visible()
    get_button(page, "Edit Topic sailing").click()
    page.get_by_label("Hidden").check()
    get_button(page, "Save").click()
    expect(page.get_by_role("row", name="Topic sailing Hidden")).to_be_visible()

    get_button(page, "Add label").click()
    page.get_by_label("Id", exact=True).fill("007")
    page.get_by_label("Name").fill("Zig")
    get_button(page, "Save").click()
    expect(page.get_by_role("alert")).to_contain_text("This id is taken")
    page.get_by_label("Id", exact=True).fill("zig")
    get_button(page, "Save").click()
    expect(page.get_by_text(f"of {len(TOPICS) + 1} labels")).to_be_visible()
    expect(page.locator("main img, main b")).to_have_count(0)

    open_tab(page, "Label")
    text = f"flour yeast mast keel {MARKUP}"
    label_text(page, text)
    expect(get_button(page, f"Accept {MARKUP}")).to_be_visible()
    expect(page.get_by_text("Topic sailing")).to_have_count(0)
    assert page.get_by_role("group", name="Text with highlights").text_content() == text
    expect(page.locator("main img, main b")).to_have_count(0)


@pytest.mark.long
def test_models_are_created_from_a_table_and_from_a_label_file_alone(visit, tmp_path):
    rows = [{MARKUP: r["product"], "guests": r["guests"], "total": r["total"]} for r in generate_bills(300)]
    with run_test_server(tmp_path / "home") as server:
        page = visit(server, refusals=[401, 422])
        page.get_by_role("link", name="Create your first model").click()
        get_button(page.get_by_role("main"), "Sign in").click()
        sign_in(page)
        page.get_by_label("Name", exact=True).fill("bills")
        preview = page.get_by_role("region", name="Preview")
        labels = write_csv(tmp_path / "subjects.csv", [{"id": id, "name": words} for id, words in TOPICS.items()])
        page.get_by_label("Choose: Label file").set_input_files(labels)
        expect(preview).to_contain_text("Label file · 8 rows")

        page.get_by_label("Predict a column of a table").check()
        page.get_by_label("Choose: Examples").set_input_files(write_csv(tmp_path / "bills.csv", rows))
        expect(preview.get_by_role("alert")).to_contain_text("“Column to predict”")
        page.get_by_label("Column to predict").fill("total")
        page.keyboard.press("Enter")
        expect(preview.get_by_role("columnheader")).to_have_text(
            [f"{MARKUP}as category", "guestsas number", "totalas target"]
        )
        get_button(page, "Train the model").click()
        page.get_by_role("link", name="Try it").click()

        page.get_by_label(MARKUP).fill("toys")
        page.get_by_label("guests").fill("4")
        page.keyboard.press("Enter")
        (score,) = server.post_model_request("score", "bills", rows=[{MARKUP: "toys", "guests": 4}])["scores"]
        expect(page.get_by_role("region", name="Prediction")).to_contain_text(f"Predicted total{score:.4g}")
        expect(page.get_by_role("list", name="Contributions")).to_contain_text("guests")
        page.get_by_label("guests").fill("4000")
        expect(page.get_by_role("region", name="Prediction")).to_contain_text("The prediction appears here")
        page.get_by_label(MARKUP).fill("")
        page.keyboard.press("Enter")
        expect(page.get_by_text("scored as its nearest end: guests.")).to_be_visible()
        expect(page.get_by_text(f"Left blank: {MARKUP}.")).to_be_visible()
        open_tab(page, "Versions")
        expect(page.get_by_role("table", name="Figures")).to_contain_text("RMSE")
        expect(page.get_by_role("list", name="Column importance")).to_contain_text(MARKUP)

        page.goto("/#/new")
        page.get_by_label("Name", exact=True).fill("bills")
        page.get_by_label("Choose: Label file").set_input_files(labels)
        get_button(page, "Train the model").click()
        expect(page.get_by_role("alert")).to_contain_text("already is a model named bills")
        page.get_by_label("Name", exact=True).fill("subjects")
        expect(page.get_by_role("radio", name="Automatic")).to_be_checked()
        page.get_by_role("radio", name="Fast Learns").check()
        get_button(page, "Train the model").click()
        page.get_by_role("link", name="Try it").click()
        label_text(page, "flour and yeast")
        expect(get_button(page, f"Accept {TOPICS['baking']}")).to_be_visible()
        expect(page.get_by_text("These scores are not calibrated")).to_be_visible()


def test_items_are_recommended_by_name_for_a_user_or_a_history(visit, shop):
    page = visit(shop, "models/shop", signed_in=True)
    results = page.get_by_role("region", name="Recommendations")
    get_button(page, "Recommend").click()
    expect(results).to_contain_text("Popular")
    page.get_by_label("User").fill("007")
    page.keyboard.press("Enter")
    expect(results.locator("strong").first).to_contain_text("tent stove lantern")

    page.get_by_label("User").fill("")
    pick_option(page, "Items they liked", list_category_items("garden")[-1], "spade hose rake")
    expect(results.locator("strong").first).to_contain_text("spade hose rake")
    expect(results).to_contain_text("Personal")
    page.get_by_role("button", name="Remove spade").click()
    expect(results).to_contain_text("Popular")
    open_tab(page, "Versions")
    expect(page.get_by_role("table", name="Figures")).to_contain_text("nDCG@10")


def test_the_versions_of_a_home_of_the_first_format_are_shown(visit, tmp_path):
    with run_test_server(shutil.copytree(FIXTURE_MODELS.parent, tmp_path / "home")) as server:
        for name in ("bills", "shop", "topics"):
            page = visit(server, f"models/{name}/versions", signed_in=True)
            expect(page.get_by_role("heading", name="Notes")).to_be_visible()
            open_tab(page, "Training")
            expect(page.get_by_role("radio", name="As before The live version is fast.")).to_be_checked()


def test_a_key_is_issued_and_revoked(visit, own_server):
    page = visit(own_server, "keys", signed_in=True)
    page.get_by_label("Who it is for").fill(MARKUP)
    get_button(page, "Issue key").click()
    headers = {"Authorization": f"Bearer {page.get_by_label('Key for').input_value()}"}
    assert "feedback" in own_server.get("/v1/access", headers=headers).json()["scopes"]
    get_button(page, f"Revoke {MARKUP}").click()
    get_button(page, "Revoke").click()
    expect(page.get_by_text("No key has been issued yet.")).to_be_visible()
    assert wait_until(lambda: own_server.get("/admin/keys", headers=headers).status_code == 401)


def test_every_page_fits_a_phone(visit, server):
    page = visit(server, signed_in=True, viewport={"width": 360, "height": 700}, color_scheme="dark", refusals=[404])
    for address, landmark in {
        "": "New model",
        "new": "Train the model",
        "keys": "Issue key",
        "models/topics": "Suggest labels",
        "models/topics/catalog": "Add label",
        "models/topics/training": "Save the schedule",
        "models/topics/versions": "Roll back",
        "models/absent": "Try again",
    }.items():
        page.goto(f"/#/{address}")
        expect(page.get_by_text(landmark, exact=True)).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 360, address


def test_only_the_consoles_own_files_are_served_and_under_a_strict_policy(server):
    page = server.get("/")
    script = server.get("/console/main.js")
    assert page.headers["content-security-policy"].startswith("default-src 'none'; script-src 'self';")
    assert script.headers["content-type"].startswith("text/javascript")
    assert server.get("/console/main.js", headers={"If-None-Match": script.headers["etag"]}).status_code == 304
    for path in ("absent.js", "parts", "%2e%2e/errors.py", "%00", "a" * 5000):
        assert server.get(f"/console/{path}").status_code == 404, path


def test_a_table_of_classes_shows_probabilities_and_a_confusion_matrix(visit, tmp_path):
    sizes = ["single", "couple", "family", MARKUP]
    rows = [{"guests": row["guests"], "size": sizes[row["guests"] - 1]} for row in generate_bills(300)]
    run_factorline(tmp_path / "home", "train", "sizes", write_csv(tmp_path / "sizes.csv", rows), "--target", "size")
    with run_test_server(tmp_path / "home") as server:
        page = visit(server, "models/sizes", signed_in=True)
        page.get_by_label("guests").fill("4")
        page.keyboard.press("Enter")
        classes = page.get_by_role("list", name="Classes").get_by_role("listitem")
        expect(classes).to_have_count(4)
        expect(classes.first).to_contain_text(MARKUP)
        open_tab(page, "Versions")
        expect(page.get_by_role("table", name="Figures")).to_contain_text("Macro-F1")
        expect(page.get_by_role("table", name="Confusion matrix").get_by_role("row")).to_have_count(5)
