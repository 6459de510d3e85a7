"""The manual's links, configurations and commands, as a reader would use them."""

import re
import shlex
from itertools import takewhile
from typing import get_args

import pytest
from pydantic import BaseModel

from streamer.cli.parser import parse
from streamer.settings import Settings, load_settings
from tests.files import command, write
from tests.harness import create_topic
from tests.support import ROOT, streamer

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def commands(page):
    """The arguments of each `streamer` command in a shell block, less any redirection."""
    lines = [shlex.split(line, comments=True) for block in blocks(page, "sh") for line in block.splitlines()]
    return [
        list(takewhile(lambda word: word not in "|>", words[words.index("streamer") + 1 :]))
        for words in lines
        if "streamer" in words
    ]


@each_page
def test_links_lead_to_files_and_headings_that_exist(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


@each_page
def test_every_configuration_loads_and_every_command_parses(page, tmp_path):
    secret = write(tmp_path / "secret", "password")
    for text in blocks(page, "toml"):
        named = text if re.search(r"^name = ", text, re.MULTILINE) else f'name = "fragment"\n{text}'
        assert load_settings(
            write(tmp_path / "example.toml", re.sub(r'/run/secrets/[^"]+', str(secret), named))
        )
    for words in commands(page):
        assert parse(words).action


def settings_in(annotation):
    """The name of every setting in a section, and in the sections within it."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield field.alias or name
            yield from settings_in(field.annotation)
    for inner in get_args(annotation):
        yield from settings_in(inner)


def test_every_setting_is_in_the_manual():
    code = " ".join(re.findall(r"`[^`\n]+`", "".join(map(prose, PAGES))))
    assert [name for name in settings_in(Settings) if not re.search(rf"\b{name}\b", code)] == []


@pytest.mark.parametrize(
    "pages",
    [["README.md", "docs/messages.md", "docs/report.md", "docs/runbook.md"], ["docs/state.md"]],
    ids=["in-service", "offline-first"],
)
def test_the_commands_work_in_the_order_given(pages, tmp_path, monkeypatch, broker, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config").symlink_to(ROOT / "config")
    write(tmp_path / "ozone.toml", blocks(PAGES[0], "toml")[0])
    rows = [
        f"{key},{1_700_000_000 + n},{n},{n % 7},{2 * n + n % 3}\n"
        for n in range(30)
        for key in ("s7", "spare3")
    ]
    for file in ("readings.csv", "colocation.csv"):
        write(tmp_path / file, "key,time,raw,temp,y\n", *rows)
    create_topic(broker, f"{name}.in", 2)
    overrides = {"NAME": name, "KAFKA__INPUT_TOPIC": f"{name}.in", "KAFKA__BOOTSTRAP_SERVERS": broker}
    for setting, value in (overrides | {"HTTP__PORT": "0"}).items():
        monkeypatch.setenv(f"STREAMER_{setting}", value)
    for words in (words for page in pages for words in commands(ROOT / page)):
        if words[0] == "run":
            streamer(*words, "--drain")
        else:
            command(*words)
    keys = {line["key"]: line["n"] for line in command("state", "list", "ozone.toml").lines}
    assert keys == {"s7": 30, "spare3": 30}
