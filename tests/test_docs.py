import re

import pytest
from support import ROOT

from acing_cli import Optimizer
from acing_cli.testing.synthetic import build_synthetic_run

PAGES = [
    ROOT / "README.md",
    ROOT / "examples" / "README.md",
    *sorted((ROOT / "docs").rglob("*.md")),
]


def find_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def find_code_names(page_name):
    return set(re.findall(r"`(?:env\.)?(\w+)[`(.]", (ROOT / "docs" / page_name).read_text()))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_has_a_target(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in find_anchors(target)


def test_every_public_attribute_of_an_environment_is_documented(tmp_path):
    names = []

    class AttributeLister(Optimizer):
        def search(self, env):
            names.extend(name for name in dir(env) if not name.startswith("_"))

    build_synthetic_run(optimizer=AttributeLister(), output_dir=tmp_path).execute()
    assert {"score", "rng"} < set(names)  # a method and an instance attribute
    assert set(names) - find_code_names("extending.md") == set()
