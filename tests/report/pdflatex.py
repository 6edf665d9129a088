"""Compiling tables as a paper would."""

import re
import shutil
import subprocess

import pytest

needs_pdflatex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")


def complaints(folder, body, width=397):
    """What does not fit a text of this width in points. An error fails the test."""
    preamble = rf"\documentclass{{article}}\usepackage{{booktabs}}\setlength\textwidth{{{width}pt}}"
    (folder / "paper.tex").write_text(rf"{preamble}\begin{{document}}{body}\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    log = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert log.returncode == 0, log.stdout[-2000:]
    return re.findall("Overfull.*|Float too large.*", log.stdout)
