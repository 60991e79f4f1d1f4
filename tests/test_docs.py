import importlib
import inspect
import re
import runpy
import warnings
from pathlib import Path

import pytest

import ppl
from tests.speed import slow_if

ROOT = Path(__file__).resolve().parents[1]
PAGES = {page: page.read_text() for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
SCRIPTS = {
    page.name: "\n".join(blocks)
    for page, text in PAGES.items()
    if (blocks := re.findall(r"```python\n(.*?)```", text, re.DOTALL))
}
REFERENCE = PAGES[ROOT / "docs" / "reference.md"]


@pytest.mark.parametrize("page", SCRIPTS)
@slow_if(lambda page: page[:-3] in ("forecasts", "gradients", "ising", "likelihood", "marginalize"))
def test_the_blocks_of_a_page_run_as_one_script(page, tmp_path):
    (tmp_path / "page.py").write_text(SCRIPTS[page])
    if page == "tutorial.md":
        warnings.filterwarnings("ignore", "1 observed value is missing")
    assert "ppl" in SCRIPTS[page] and runpy.run_path(str(tmp_path / "page.py"))


def test_every_link_leads_somewhere():
    for page, text in PAGES.items():
        prose = re.sub(r"```.*?```|`[^`]*`", "", text, flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = (page.parent / path).resolve() if path else page
            assert target.exists(), f"{page.name} links to {path}"
            headings = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
            assert anchor in ("", *anchors), f"{page.name} links to {path}#{anchor}"


@pytest.mark.parametrize("name", ["", ".checkpointing", ".distributions", ".ising", ".testing"])
def test_the_reference_has_every_public_name(name):
    module = importlib.import_module(f"ppl{name}")
    names = set(module.__all__)
    for kind in filter(inspect.isclass, map(vars(module).get, module.__all__)):
        if name != ".distributions" and not issubclass(kind, Exception | tuple):
            names |= {member for member in dir(kind) if not member.startswith("_")}
    assert names - set(re.findall(r"[`(@](\w+)", REFERENCE)) == set()


def test_the_reference_has_the_samplers_own_options():
    rows = re.findall(r"^\| \[`(\w+)`\]\S+ \| `(.*)` \|", REFERENCE, re.MULTILINE)
    for name, options in rows:
        parameters = inspect.signature(getattr(ppl, name)).parameters.values()
        common = "model", "seed", "accumulators", "engine", "threads"
        own = [str(p.replace(annotation=p.empty)) for p in parameters if p.name not in common]
        assert options == ", ".join(own)
    assert len(rows) == 10
