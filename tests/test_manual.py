"""The manual's examples run, and its links lead somewhere."""

import asyncio
import json
import os
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def is_part_of(shown, actual):
    if isinstance(shown, dict):
        return all(name in actual and is_part_of(value, actual[name]) for name, value in shown.items())
    if isinstance(shown, list):
        return len(shown) == len(actual) and all(map(is_part_of, shown, actual))
    return shown == actual


@pytest.mark.parametrize("page", ["frontends.md", "agents.md"])
async def test_each_command_gives_the_answer_shown_under_it(start_demo, page):
    demo, _ = await start_demo()
    variables = {
        "PATH": os.environ["PATH"],
        "TOOLGATE_URL": demo.url,
        "CHAT_KEY": demo.chat_key,
        "TOOLGATE_KEY": demo.admin_key,
    }
    examples = re.findall(r"(?ms)^```sh\n(.*?)^```\n(?:\n```json\n(.*?)^```)?", (ROOT / "docs" / page).read_text())
    assert examples

    for command, shown in examples:
        shell = await asyncio.create_subprocess_exec("sh", "-ec", command, env=variables, stdout=-1, stderr=-2)
        output = (await shell.communicate())[0].decode()
        assert (shell.returncode, "about:blank" in output, '"failed"' in output) == (0, False, False), output
        assert not shown or is_part_of(json.loads(shown), json.loads(output)), output


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_leads_to_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
