import pytest

from sandlot.core.errors import SettingsError
from sandlot.training.settings import RunSettings
from sandlot.training.settings_file import read_assignments, read_settings, to_yaml

BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60))


@pytest.mark.parametrize("steps", ["2M", "2m", "2e6", "2_000_000", "2000k", "0.002B", 2e6, 2_000_000])
def test_a_count_may_be_written_in_many_ways(steps):
    assert RunSettings(steps=steps).steps == 2_000_000


@pytest.mark.parametrize("steps", ["1.5", "2,000", "lots", "0", "-1k", "1e99", True])
def test_what_is_no_count_is_refused(steps):
    with pytest.raises(SettingsError, match=r"^steps: "):
        RunSettings(steps=steps)


def test_assignments_nest_and_are_read_as_yaml():
    texts = ["algorithm.optimizer.lr=3e-4", "algorithm.hidden=[8, 8]", "compiled=false", "world.map=a=b"]
    assert read_assignments(texts) == {
        "algorithm": {"optimizer": {"lr": 0.0003}, "hidden": [8, 8]},
        "compiled": False,
        "world": {"map": "a=b"},
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    data = {"target": "C:\\Zoë's games\\w.py:W", "world": {"eps": 1e-5, "far": float("inf"), "on": "no"}}
    (tmp_path / "s.yaml").write_text(to_yaml(data), encoding=encoding, newline="\r\n")
    assert read_settings(tmp_path / "s.yaml") == data


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2", "line 2: found duplicate key"),
        ("seed: [1", "line 1"),
        ("- steps", "name: value"),
        ("world: !!python/object/apply:print [1]", "could not determine a constructor"),
        ("world: &w {a: *w}", "too large"),
        pytest.param(BOMB, "too large", id="aliases"),
        pytest.param("world: " + "[" * 5000, "too large", id="nesting"),
        pytest.param("#" * 300_000, "over 256 KiB", id="size"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "s.yaml").write_text(text)
    with pytest.raises(SettingsError, match=message):
        read_settings(tmp_path / "s.yaml")
