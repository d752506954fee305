"""Calling the command line and reading its reports."""

import base64
import shlex
from html.parser import HTMLParser
from pathlib import Path

from click.testing import CliRunner

from topocell._cli import main


def call(line):
    return CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)


def succeeds(line):
    result = call(line)
    assert result.exit_code == 0, result.output
    assert "lacks a picture" not in result.output
    return result


def files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def refusal(line):
    """Return the one line with which a command fails, having changed no file."""
    before = files()
    result = call(f"{line} --quiet")
    assert result.exit_code != 0
    assert files() == before
    (message,) = result.output.splitlines()
    assert message == result.stderr.strip()
    assert message.startswith("Error: ")
    return message


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.pictures, self.texts = set(), [], []
        self.feed(Path(path).read_text(encoding="utf-8"))
        self.text = " | ".join(self.texts)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        for name, value in attrs:
            if name in ("src", "href"):  # nothing may come from outside the page
                assert value.startswith("data:image/png;base64,")
                self.pictures.append(base64.b64decode(value.partition(",")[2]))
                assert self.pictures[-1].startswith(b"\x89PNG")

    def handle_data(self, data):
        if data.strip():
            self.texts.append(data.strip())
