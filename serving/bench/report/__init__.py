"""The benchmark's report: written once as a document, rendered as HTML and as Markdown."""
