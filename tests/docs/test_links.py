from urllib.parse import unquote, urlsplit

import pytest

from manual import PAGES, ROOT, list_anchors, list_links


def resolve_link(page, link):
    return (ROOT / page).parent.joinpath(unquote(link.path)).resolve() if link.path else ROOT / page


def list_local_links(page):
    return [link for link in map(urlsplit, list_links(page)) if not link.scheme]


@pytest.mark.parametrize("page", PAGES)
def test_links_and_their_anchors_resolve(page):
    def is_resolvable(link):
        target = resolve_link(page, link)
        return target.exists() and (not link.fragment or link.fragment in list_anchors(target))

    assert [link.geturl() for link in list_local_links(page) if not is_resolvable(link)] == []


def test_the_readme_leads_to_every_page():
    linked = {resolve_link("README.md", link) for link in list_local_links("README.md")}
    assert [page.name for page in sorted(ROOT.glob("docs/*.md")) if page.resolve() not in linked] == []
