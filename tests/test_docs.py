"""The manual's examples run, and print the output that it shows.

In a `console` block, `$ ` starts a command and `...` matches anything. In a `console learned` block the
numbers may differ, as the last digits of an optimizer's result depend on the CPU.
"""

import doctest
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT_ROOT = Path(__file__).parent.parent
PAGES = [PROJECT_ROOT / "README.md", PROJECT_ROOT / "CONTRIBUTING.md", *sorted(PROJECT_ROOT.glob("docs/*.md"))]


def iter_console_examples(page):
    """Yield (command, expected output, whether to ignore numbers) for each command in the Markdown file `page`."""
    for learned, block in re.findall(r"^```console( learned)?\n(.*?)^```", page.read_text(), re.M | re.S):
        for example in re.split(r"^\$ ", block.replace("\\\n", ""), flags=re.M)[1:]:
            command, _, output = example.partition("\n")
            yield command, output, bool(learned)


def normalize_output(text, ignore_numbers):
    """Collapse the whitespace and the horizontal rules of `text`, and optionally mask its numbers and bars."""
    text = re.sub(r"─+", "─", " ".join(text.split()))
    if not ignore_numbers:
        return text
    text = re.sub(" █+", "", text)
    return re.sub(r"[-+]?\d[\d,]*(\.\d+)?", "N", text)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(iter_console_examples(page))], ids=lambda page: page.name
)
def test_console_examples(page, tmp_path):
    shutil.copytree(PROJECT_ROOT / "sample_data", tmp_path / "sample_data")
    shutil.copytree(PROJECT_ROOT / "docs" / "pipeline", tmp_path / "docs" / "pipeline")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "MFLAGS"))}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
    for command, expected, ignore_numbers in iter_console_examples(page):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "env": environment}
        process = subprocess.run(["bash", "-o", "pipefail", "-c", command], cwd=tmp_path, **options)
        assert (process.returncode != 0) == ("error:" in expected), f"{command}\n{process.stdout}"
        fragments = normalize_output(expected, ignore_numbers).split("...")
        pattern = ".*".join(re.escape(fragment.strip()) for fragment in fragments)
        assert re.fullmatch(pattern, normalize_output(process.stdout, ignore_numbers)), f"{command}\n{process.stdout}"


@pytest.mark.slow
@pytest.mark.usefixtures("single_fold_estimate")
@pytest.mark.parametrize("page", [page for page in PAGES if "```pycon" in page.read_text()], ids=lambda page: page.name)
def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(PROJECT_ROOT / "sample_data", tmp_path / "sample_data")
    text = "\n".join(re.findall(r"^```pycon\n(.*?)^```", page.read_text(), re.M | re.S))
    test = doctest.DocTestParser().get_doctest(text, {}, page.name, str(page), 0)
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE).run(test).failed == 0


@pytest.mark.slow
def test_reference_is_current():
    script = [sys.executable, PROJECT_ROOT / "docs" / "make_reference.py"]
    generated = subprocess.run(script, capture_output=True, text=True, check=True).stdout
    assert generated == (PROJECT_ROOT / "docs" / "reference.md").read_text(), "run `make reference`"


def test_relative_links_resolve():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
