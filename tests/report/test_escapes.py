"""Users' text stays text in Markdown, LaTeX and the page."""

from pylatexenc.latexencode import get_builtin_uni2latex_dict

from lfr.report import escapes
from tests.report.made_up import as_latex, as_markdown, as_page, rows, table
from tests.report.pdflatex import complaints, needs_pdflatex


def test_markup_is_escaped():
    hostile = rows([0], dataset="<script>a|b_%", status="failed", reason=r"\input{x} <img src=x>")
    found = table("comparison", hostile)
    assert r"\<script\>a\|b\_%" in as_markdown(found)
    assert r"{\textbackslash}input\{x\}" in as_latex(found)
    html = as_page(found, hostile)
    assert "&lt;script&gt;" in html
    assert "<script" not in html
    assert "<img" not in html


def test_dollars_and_tildes_start_no_formula_and_strike_nothing_out():
    text = as_markdown(table("comparison", rows([0.5], defense="$5 or ~~$6~~")))
    assert r"\$5 or \~\~\$6\~\~" in text


@needs_pdflatex
def test_greek_letters_signs_and_accents_in_a_title_compile(tmp_path):
    titles = ["β-VAE ≥ Ω", "Zügner Łódź Þór ą", "e\u0301 → ∞ ✓", "図 Ж 🙂\x07"]
    found = [row for title in titles for row in rows([0.5], dataset=title)]
    text = as_latex(table("comparison", found))
    assert not complaints(tmp_path, text)
    assert all(code in text for code in (r"\beta", r"\geq", r"\"u", r"\'e", "U+56F3"))


@needs_pdflatex
def test_every_character_that_has_a_code_compiles(tmp_path):
    characters = map(chr, [*get_builtin_uni2latex_dict(), *range(256)])
    complaints(tmp_path, "\n\n".join(escapes.as_latex(f"a{one}b") for one in characters))
