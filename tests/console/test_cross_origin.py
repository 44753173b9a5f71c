"""A page on one loopback server calls the Annif routes of another, in a real browser."""

from support import ADMIN_TOKEN, run_test_server

FETCH = """async ([url, token]) => {
    const options = token ? {method: "POST", body: "[]", headers: {Authorization: `Bearer ${token}`}} : {};
    return fetch(url, options).then((response) => response.status, () => "blocked");
}"""


def test_an_allowed_origin_reads_only_the_annif_routes(browser, tmp_path):
    with run_test_server(tmp_path / "page") as page_server, browser.new_context() as context:
        page_origin = str(page_server.base_url)
        page = context.new_page()
        page.goto(f"{page_origin}/health/live")
        with run_test_server(tmp_path / "api", "--allow-origin", page_origin) as api:
            assert page.evaluate(FETCH, [f"{api.base_url}/annif/v1/projects", None]) == 200
            assert page.evaluate(FETCH, [f"{api.base_url}/annif/v1/projects/missing/learn", ADMIN_TOKEN]) == 404
            assert page.evaluate(FETCH, [f"{api.base_url}/v1/models", None]) == "blocked"
