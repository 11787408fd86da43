"""The examples in the manual run, and its links lead somewhere."""

import re

import pytest
from support.install import REPOSITORY

from pysbx.policy.options import OPTIONS


def runnable(page):
    """Return the page without the section on frameworks, which `make integrations` runs."""
    return re.sub(r"\n## Frameworks\n.*?(?=\n## )", "", page.read_text(), flags=re.DOTALL)


PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
EXAMPLES = [
    pytest.param(language, code, id=f"{page.stem}-{index}")
    for page in PAGES
    for index, (language, code) in enumerate(
        re.findall(r"^```(sh|python|toml)\n(.*?)^```", runnable(page), re.MULTILINE | re.DOTALL)
    )
]


@pytest.mark.parametrize(("language", "code"), EXAMPLES)
def test_example(user_sbx, language, code):
    user_sbx.git("init", "-q")
    example = user_sbx.write(user_sbx.outside / f"example.{language}", code)
    command = {
        "sh": ["bash", "-e", example],
        "python": [user_sbx.install.python, example],
        "toml": [user_sbx.install.pysbx, "explain", "--json", "-p", example],
    }[language]
    done = user_sbx.host(*command, env={"PYSBX_PROFILE": None})
    assert done.returncode == 0, done.stderr


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"


def test_every_option_is_in_the_table():
    table = (REPOSITORY / "docs/commands.md").read_text()
    assert [flag for option in OPTIONS for flag in option.flags if f"`{flag}`" not in table] == []
