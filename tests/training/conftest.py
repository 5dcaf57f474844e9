from copy import deepcopy

import pytest

from sandlot.training.yaml_reader import read_yaml

PARSED = {}


@pytest.fixture(autouse=True)
def settings_parsed_once(monkeypatch):
    """Parsing is much of the work of a short resume. A text with a mistake is parsed every time."""

    def read(text, where, key=()):
        if (text, key) not in PARSED:
            PARSED[text, key] = read_yaml(text, where, key)
        return deepcopy(PARSED[text, key])

    monkeypatch.setattr("sandlot.training.settings_file.read_yaml", read)


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty current folder, with an awkward name."""
    folder = tmp_path / "Zoë's [games] 1"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder
