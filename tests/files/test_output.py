import pytest

from stagetune.training.files.output import protect_inputs, writing
from stagetune.training.pipeline.errors import InputError


def test_an_input_is_protected_under_any_name(tmp_path):
    (tmp_path / "in").mkdir()
    (given := tmp_path / "in/a.txt").write_text("mine")
    (tmp_path / "soft.txt").symlink_to(given)
    (tmp_path / "hard.txt").hardlink_to(given)
    for location in (given, given.parent, tmp_path / "in/*.txt"):
        for output in (given, tmp_path / "soft.txt", tmp_path / "hard.txt"):
            with pytest.raises(InputError, match="would replace an input"):
                protect_inputs([output], [location])


def test_an_earlier_output_may_be_replaced_unless_it_is_the_input_itself(tmp_path):
    (earlier := tmp_path / "forecast.csv").write_text("earlier")
    protect_inputs([earlier], [tmp_path], is_earlier_output=lambda _: True)
    with pytest.raises(InputError, match="would replace an input"):
        protect_inputs([earlier], [earlier], is_earlier_output=lambda _: True)
    with pytest.raises(InputError, match="two outputs"):
        protect_inputs([earlier, earlier], [])


def test_a_failure_leaves_no_new_file_and_changes_no_old_one(tmp_path):
    (tmp_path / "old.txt").write_text("earlier")
    for name in ("old.txt", "new.txt"):
        with pytest.raises(KeyboardInterrupt), writing(tmp_path / name) as output:
            output.write(b"half")
            raise KeyboardInterrupt
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old.txt": "earlier"}
