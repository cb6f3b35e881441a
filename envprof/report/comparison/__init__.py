"""A comparison as text, Markdown or a page."""
