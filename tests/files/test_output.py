from contextlib import suppress
from itertools import product
from pathlib import Path

import pytest

from stagetune.training.base.errors import InputError
from stagetune.training.files.output import writing
from stagetune.training.pipeline.protection import protect_inputs
from stagetune.training.sources.listing import list_files, would_list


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


def test_a_new_file_is_foreseen_exactly_where_a_listing_then_has_it(tmp_path):
    locations = ["data", "data/*.txt", "data/**/*.tsv", "d*", "*/new", "later", "a [1]", "alias", "data/next.txt"]
    folders = ["", "data", "data/new/deep", "data/.old", "linked", "linked/new", "alias", "later", "a [1]", "other"]
    foreseen = []
    for number, (folder, name) in enumerate(product(folders, ["out.txt", "out.tsv", ".out.txt"])):
        root = tmp_path / str(number)
        for made in ("data", "linked", "a [1]"):
            (root / made).mkdir(parents=True)
        (root / "alias").symlink_to("data")
        (root / "data/more").symlink_to("../linked")
        (root / "data/loop").symlink_to(".")
        output = root / folder / name
        if (folder, name) == ("other", "out.txt"):
            (root / "data/next.txt").symlink_to(output)
        before = {location for location in locations if would_list(str(root / location), output)}
        with writing(output):
            pass
        after = set()
        for location in locations:
            with suppress(InputError):
                after |= {location for file in list_files(str(root / location)) if Path(file.url).samefile(output)}
        # Whether ** follows links differs between versions of Python, so it is taken to.
        assert after <= before <= after | ({"data/**/*.tsv"} if "linked" in folder else set()), output
        foreseen += before
    assert set(foreseen) == set(locations)
