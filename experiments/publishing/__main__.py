"""`make docs`."""

from experiments.publishing.pages import filled_pages

for path, content in filled_pages().items():
    if path.read_text(encoding="utf-8") != content:
        path.write_text(content, encoding="utf-8")
