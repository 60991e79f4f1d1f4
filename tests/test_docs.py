"""The Python blocks of each page run, in order, as one script."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
SCRIPTS = {
    page.name: "\n".join(blocks)
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("page", SCRIPTS)
def test_the_code_runs(page, tmp_path):
    (tmp_path / "page.py").write_text(SCRIPTS[page])
    assert "ppl" in SCRIPTS[page] and runpy.run_path(str(tmp_path / "page.py"))
