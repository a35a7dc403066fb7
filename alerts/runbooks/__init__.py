"""What to do about each alert: one Markdown file in this folder, named as the alert is."""

from importlib import resources

from markdown_it import MarkdownIt


def as_html() -> dict[str, str]:
    """Each runbook as a fragment of HTML, by its alert's name, for the monitor to serve."""
    markdown = MarkdownIt("commonmark", {"html": False}).enable("table")
    return {
        file.name.removesuffix(".md"): markdown.render(file.read_text(encoding="utf-8"))
        for file in sorted(resources.files(__name__).iterdir(), key=lambda file: file.name)
        if file.name.endswith(".md")
    }
