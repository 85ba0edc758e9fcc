import pathlib
import re

import pytest

ROOT = pathlib.Path(__file__).parents[2]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if EXAMPLE.search(page.read_text())
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(), {"__name__": "__main__"}
    for example in EXAMPLE.finditer(text):
        lines_above = "\n" * text.count("\n", 0, example.start(1))
        exec(compile(lines_above + example[1], page, "exec"), names)


@pytest.mark.usefixtures("h200")
def test_the_architectures_graph_gets_the_pieces_that_it_shows(sednn):
    text = (ROOT / "docs/architecture.md").read_text()
    graph = re.search(r"```text\n(.*?)```", text, re.DOTALL)[1]
    shown = re.search(r"--device h200\n(.*?)```", text, re.DOTALL)[1]
    real = sednn("explain", sednn.graph(graph), "--device", "h200").stdout
    # Plans and reasons vary with cuDNN's version.
    facts = re.compile(r"^\w+  +\S+ +\w+|\d+ more run once|\S+ MiB", re.MULTILINE)
    assert len(facts.findall(shown)) == 6
    assert facts.findall(real) == facts.findall(shown)


def test_the_frontends_page_starts_with_the_cpp_example():
    shown = re.search(
        r"```(\w*)\n(.*?)```", (ROOT / "docs/frontend.md").read_text(), re.DOTALL
    )
    assert shown.groups() == ("cpp", (ROOT / "examples/frontend.cc").read_text())
