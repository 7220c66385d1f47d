"""Explanations as an HTML report: when it is written, its adjusted targets, and the escaping of user data."""

import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ibl_cli

MARKUP = "</title><script>1</script><img src=x>&amp"


class ParsedDocument(HTMLParser):
    """The tag and attribute `names` of an HTML document, and its unescaped `text`."""

    def __init__(self, html):
        super().__init__()
        self.names = set()
        self.text = ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.names.add(tag)
        self.names.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += data


def find_number_cells(html):
    return re.findall(r'<td class="number">([^<]*)', html)


@pytest.fixture
def linear_cases():
    """20 cases on the line y = 100 x + 0.25."""
    x = np.arange(20.0)
    return pd.DataFrame({"x": x, "y": 100 * x + 0.25})


@pytest.fixture
def markup_report(ibl):
    """The report for the 8 rows of t.csv and its model m.ibl. Every column name and cell contains MARKUP."""
    rows = [(f"{MARKUP}{i}", f"{MARKUP}{i % 2}", f"{MARKUP}{'ab'[i % 2]}") for i in range(8)]
    pd.DataFrame(rows, columns=[f"id{MARKUP}", f"x{MARKUP}", f"y{MARKUP}"]).to_csv("t.csv", index=False)
    ibl("fit t.csv -o m.ibl --metric gower -k 3", ["--target", f"y{MARKUP}", "--id", f"id{MARKUP}"])
    ibl("predict m.ibl t.csv --explain -o page.html --contrast", [f"{MARKUP}b"])
    return Path("page.html").read_text()


@pytest.fixture
def predict_to_html_file(fit_predict):
    """Return a function that predicts one query to out.html with further options, and returns the file's text."""

    def predict_query(options):
        fit_predict("x,y 1,10.5 2,20.5", "x 1.2", "--metric gower -k 1", f"-o out.html {options}")
        return Path("out.html").read_text()

    return predict_query


@pytest.mark.slow
def test_comparable_targets_are_adjusted_to_query(linear_cases):
    model = ibl_cli.fit(linear_cases, "y", method="lwr", metric="euclidean", k=6, degree=1, ridge=0)
    html = model.page({"x": 7.3}, explain_cases=2, precision=2)
    assert find_number_cells(html)[-4:] == ["700.25", "730.25", "800.25", "730.25"]


def test_identical_comparable_is_not_adjusted(linear_cases):
    linear_cases.loc[7, "y"] += 50
    model = ibl_cli.fit(linear_cases, "y", metric="euclidean", k=3)
    assert find_number_cells(model.page({"x": 7}, explain_cases=1))[-2:] == ["750", "750"]


@pytest.mark.parametrize("command", ["cbr reuse", "predict"])
def test_case_base_shows_its_own_adaptation(ibl, fit_case_base, command):
    knowledge = "[similarity]\nx = 1\n[[adapt]]\ncolumn = 'x'\nper_unit = 10"
    fit_case_base("x,y 1,100.5 2,300.5 6,900.5", knowledge, "-k 2")
    ibl(command, "b.ibl --query x=3 --explain --precision 1 -o page.html")
    assert find_number_cells(Path("page.html").read_text())[-6:][1::2] == ["310.5", "120.5", "870.5"]


def test_report_has_no_scripts_or_external_resources(markup_report):
    assert ParsedDocument(markup_report).names.isdisjoint({"script", "img", "src", "href"})
    assert "url(" not in markup_report


def test_report_shows_markup_as_text(markup_report):
    assert f"x{MARKUP} {MARKUP}1 instead of {MARKUP}0" in ParsedDocument(markup_report).text


def test_report_has_inline_bar_chart(markup_report):
    assert "rect" in ParsedDocument(markup_report).names


def test_report_has_article_per_query(markup_report):
    assert markup_report.count("<article>") == 8


@pytest.mark.slow
def test_report_equals_python_interface(markup_report):
    assert ibl_cli.load("m.ibl").page("t.csv", contrast=f"{MARKUP}b") == markup_report


@pytest.mark.parametrize("options", ["", "--explain --format csv"])
def test_html_needs_explanation_and_no_explicit_format(predict_to_html_file, options):
    assert predict_to_html_file(options).startswith("x,prediction")


def test_report_lists_cases_only_with_explain(predict_to_html_file):
    assert "closest cases" in predict_to_html_file("--explain")
    assert "closest cases" not in predict_to_html_file("--drivers")


def test_report_says_when_filter_excludes_all_cases(predict_to_html_file):
    assert "no case passes --where" in predict_to_html_file("--explain --where x>5")


@pytest.fixture
def render_loan_page(ibl, write_csv):
    """Return a function that writes a page with further options, for a query that has the unused column `illness`."""
    write_csv("t.csv", "id,remark,y Ann,never_pays,no Bob,lives_at_Elm_Street,yes")
    ibl("fit t.csv -t y --type remark=text --metric gower -k 1 -o m.ibl")

    def render_page(options):
        ibl("predict m.ibl", write_csv("q.csv", "id,remark,illness Zoe,never_pays,gout"), "-o page.html", options)
        return Path("page.html").read_text()

    return render_page


@pytest.mark.parametrize("donor_text", ["Bob", "Elm"])
def test_report_identifies_donor_only_with_explain(render_loan_page, donor_text):
    assert donor_text not in render_loan_page("--contrast yes")
    assert donor_text in render_loan_page("--contrast yes --explain")


@pytest.mark.parametrize("option", ["--drivers", "--explain"])
def test_report_shows_only_id_and_features_of_query(render_loan_page, option):
    assert re.findall("<dt>(.*?)</dt>", render_loan_page(option)) == ["id", "remark"]


def test_report_shows_kept_columns(render_loan_page):
    assert "gout" in render_loan_page("--drivers --keep illness")
