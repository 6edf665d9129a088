"""The manual agrees with the reference run, and with the code that points to it."""

import re

import pandas as pd
import yaml

from lfr.core.configs import CONF
from lfr.registry import GROUPS
from scripts import write_docs
from tests.helpers import ROOT, run


def test_the_tables_are_the_references():
    pages = write_docs.rewritten()
    shown = {match[2] for text in pages.values() for match in write_docs.BLOCK.finditer(text)}
    assert shown == {*write_docs.TABLES}
    assert not [page.name for page, text in pages.items() if page.read_text("utf-8") != text]


def test_a_leaderboard_shows_no_empty_column_or_line(tmp_path, monkeypatch):
    rows = pd.read_csv(write_docs.REFERENCE / "tables/leaderboard.csv")
    rows = rows.assign(status="ok", mean=0.5, splits=3)
    has_no_attack = (rows.defense == "svd") & (rows["mode"] != "clean")
    rows.loc[(rows["mode"] == "poisoning") | has_no_attack, "status"] = "not run"
    (tmp_path / "tables").mkdir()
    rows.to_csv(tmp_path / "tables/leaderboard.csv", index=False)
    monkeypatch.setattr(write_docs, "REFERENCE", tmp_path)
    text = write_docs.leaderboard()
    assert ("Clean" in text, "`jaccard`" in text) == (True, True)
    assert ("Poisoning" in text, "`svd`" in text) == (False, False)


def test_the_code_points_only_to_pages_that_exist():
    patterns = ("lfr/**/*.py", "conf/**/*.yaml", "scripts/*.py", "scripts/*.sh")
    text = "".join(path.read_text("utf-8") for pattern in patterns for path in ROOT.glob(pattern))
    pages = set(re.findall(r"docs/[\w/]+\.md", text))
    assert pages
    assert not [page for page in pages if not (ROOT / page).is_file()]


def test_the_readme_links_to_every_page():
    linked = set(re.findall(r"\(docs/(\w+\.md)\)", (ROOT / "README.md").read_text("utf-8")))
    assert linked == {path.name for path in ROOT.glob("docs/*.md")}


def test_help_starts_with_commands_and_lists_every_choice(tmp_path):
    text = run(tmp_path / "out", "--help").text
    assert "experiment=table3" in "".join(text.splitlines()[:15])
    assert "null" not in text
    for group in GROUPS:
        assert all(path.stem in text for path in (CONF / group).glob("*.yaml"))


def test_a_printed_config_has_no_key_of_another_choice(tmp_path):
    text = run(tmp_path / "out", "--cfg=job", "defense=svd", "defense.d=10").text
    own = yaml.safe_load((CONF / "defense/svd.yaml").read_bytes())
    assert yaml.safe_load(text)["defense"] == own | {"d": 10}
