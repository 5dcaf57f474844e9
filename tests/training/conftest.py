import pytest


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty current folder, with an awkward name."""
    folder = tmp_path / "Zoë's [games] 1"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder
