import pandas as pd

from lfr.runtime.files import write_csv


def test_text_stays_text_in_a_csv(tmp_path):
    write_csv(tmp_path / "t.csv", pd.DataFrame({"=a": ["=1+1", "-3", "@x", "-a", "b,c"]}))
    assert (tmp_path / "t.csv").read_text().split() == ["'=a", "'=1+1", "-3", "'@x", "'-a", '"b,c"']
