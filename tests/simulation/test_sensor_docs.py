"""The examples on the page about sensors print what their last comment says."""

import re
from pathlib import Path

import pytest
from worlds_support import import_source

PAGE = (Path(__file__).parents[2] / "docs/sensors.md").read_text()


@pytest.mark.parametrize("source", re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL), ids=["rays", "own"])
def test_an_example_prints_what_it_says(source, tmp_path, capsys):
    example = import_source(tmp_path, source)
    assert example.academy.compiled
    assert capsys.readouterr().out == source.rpartition("# ")[2]
