"""The manual is short, whole and current, and every link to it leads somewhere."""

import os
import re
from pathlib import Path

import pytest

from docs.reference import CATALOGUES, HEADER, pages
from specwatch.cli.main import COMMANDS
from specwatch.record import RecordWithPrompt
from specwatch.serving.profiles.profile import Profile
from specwatch.verdicts import VERDICTS
from tests.support.manual import PAGES, ROOT, tokens_of

MAX_WORDS = 24_000
MADE_BY_TOOLS = r"\.(?!ci$)|__pycache__$|build$|dist$|.*\.egg-info$"


def project_files():
    """Without what tools have made, and without following the links in specwatch/."""
    for folder, folders, names in os.walk(ROOT):
        folders[:] = [name for name in folders if not re.match(MADE_BY_TOOLS, name)]
        yield from (Path(folder, name) for name in names)


def anchors_of(page):
    """As GitHub makes them of the headings."""
    tokens = list(tokens_of(page))
    headings = (tokens[at + 1].content for at, t in enumerate(tokens) if t.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_in(page):
    links = (token.attrs.get("href") or token.attrs.get("src") for token in tokens_of(page))
    return [link for link in links if link and "://" not in link]


def leads_somewhere(link, start):
    name, _, anchor = link.partition("#")
    target = start.parent / name if name else start
    return target.exists() and (not anchor or anchor in anchors_of(target))


def test_the_manual_is_within_its_limit_of_words():
    texts = (page.read_text() for page in PAGES)
    assert sum(len(text.split()) for text in texts if not text.startswith(HEADER)) <= MAX_WORDS


def test_the_reference_pages_are_current():
    stale = [path.name for path, text in pages().items() if path.read_text() != text]
    assert stale == [], "run `make docs`"


def test_every_catalogue_is_on_the_metrics_page():
    files = {path.stem for path in (ROOT / "specwatch/catalogue").glob("*.py")}
    assert files - set(CATALOGUES) == {"__init__", "boards", "labels", "telemetry"}


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("record.md", RecordWithPrompt.__struct_fields__),
        ("serving.md", Profile.__struct_fields__),
        ("drift.md", VERDICTS),
    ],
    ids=["the fields of a record", "the keys of a profile", "the verdicts"],
)
def test_a_page_describes_all_of(page, names):
    text = (ROOT / "docs" / page).read_text()
    assert [name for name in names if f"`{name}`" not in text] == []


def test_every_command_is_shown():
    text = "".join(page.read_text() for page in PAGES if page.parent.name == "docs")
    assert [name for name in COMMANDS if f"specwatch {name} " not in text.replace("\n", " ")] == []


def test_links_in_markdown_lead_somewhere():
    markdown = (path for path in project_files() if path.suffix == ".md")
    links = [(link, page) for page in markdown for link in links_in(page)]
    assert links
    assert [f"{page}: {link}" for link, page in links if not leads_somewhere(link, page)] == []


def test_pages_that_code_and_messages_name_exist():
    named = [
        (link, path)
        for path in project_files()
        if path.suffix not in (".md", ".xz", ".png")
        for link in re.findall(
            r"(?<![\w/])docs/[\w/.-]+\.\w+(?:#[\w-]+)?", path.read_text(errors="replace")
        )
    ]
    assert named
    start = ROOT / "README.md"
    assert [f"{path}: {link}" for link, path in named if not leads_somewhere(link, start)] == []


def test_the_readme_lists_every_page():
    listed = {link.partition("#")[0] for link in links_in(ROOT / "README.md")}
    others = {str(page.relative_to(ROOT)) for page in PAGES} - {"README.md"}
    assert others - listed == set()


def test_every_image_is_on_a_page():
    shown = {os.path.normpath(page.parent / link) for page in PAGES for link in links_in(page)}
    assert [path.name for path in (ROOT / "docs/images").iterdir() if str(path) not in shown] == []
