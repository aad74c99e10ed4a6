"""What the text recipes do alike: held-out files, overlap, `init`, and the output of `predict`."""

import codecs
import json
import shutil
from dataclasses import dataclass
from random import Random

import pytest

from stagetune.training.base.errors import InputError
from stagetune.training.pipeline.loading import config_from_overrides, load_config
from stagetune.training.recipes import RECIPES
from stagetune.training.sources.resolver import Resolver
from stagetune.training.sources.source import SourceFile
from stagetune.training.text.causal_lm.demo import fable
from stagetune.training.text.data_files import named_as_held_out
from stagetune.training.text.grapher.demo import made_up
from stagetune.training.text.predict import as_json, write_results
from stagetune.training.text.splits import HELD_OUT
from stagetune.training.text.translation.demo import sentences

RECORDS = {
    "translation": [{"source": source, "target": target} for source, target in dict(sentences(90)).items()],
    "causal-lm": [{"text": f"{number} {fable(Random(number))}".replace("\n", " ")} for number in range(60)],
    "grapher": list({tuple(record["tokenized_text"]): record for record in made_up(120)}.values()),
}


@dataclass
class Data:
    """A folder with a.jsonl to train on, and b.jsonl and c.jsonl to hold out."""

    name: str
    folder: object

    def write(self, name, start, stop):
        (self.folder / name).write_text("".join(json.dumps(it) + "\n" for it in RECORDS[self.name][start:stop]))

    def config(self, *paths, **split):
        split = {name: str(self.folder / path) for name, path in split.items()}
        data = {"path": [str(self.folder / path) for path in paths], "split": split}
        return config_from_overrides(RECIPES, {"recipe": self.name, "data": data})

    def trained_on(self, *paths, **split):
        recipe, config = self.config(*paths, **split)
        sources = recipe.data(recipe.completed(config), Resolver(self.folder.parent / "digests.json"))
        return [file.name for role, source in sources.items() if role not in HELD_OUT for file in source.files]

    def warnings(self, *paths, **split):
        recipe, config = self.config(*paths, **split)
        return "\n".join(recipe.inspect(config).document["warnings"])


@pytest.fixture(params=RECORDS)
def data(request, tmp_path):
    data = Data(request.param, tmp_path / "data")
    data.folder.mkdir()
    for name, start, stop in (("a.jsonl", 0, 40), ("b.jsonl", 40, 50), ("c.jsonl", 50, 60)):
        data.write(name, start, stop)
    return data


@pytest.mark.parametrize("paths", [["."], ["*.jsonl"], ["b.jsonl", "a.jsonl", "c.jsonl"]])
def test_a_held_out_file_is_not_trained_on_however_it_is_named(data, paths):
    assert data.trained_on(*paths, validation="b.jsonl", test="c.jsonl") == ["a.jsonl"]
    assert "also has" not in data.warnings(*paths, validation="b.jsonl", test="c.jsonl")


def test_a_link_does_not_hide_a_held_out_file(data):
    (data.folder.parent / "link").symlink_to(data.folder)
    assert data.trained_on(".", test="../link/c.jsonl") == ["a.jsonl", "b.jsonl"]


def test_holding_out_the_only_training_file_is_refused(data):
    with pytest.raises(InputError, match=r"a\.jsonl: every file here is also held out"):
        data.trained_on("a.jsonl", test="a.jsonl")


def test_text_that_two_splits_share_is_counted(data):
    data.write("b.jsonl", 37, 47)
    data.write("c.jsonl", 45, 55)
    warnings = data.warnings("a.jsonl", validation="b.jsonl", test="c.jsonl")
    assert "The train split also has 3 of the 10 validation" in warnings
    assert "The validation split also has 2 of the 10 test" in warnings
    assert warnings.count("also has") == 2


@pytest.mark.parametrize(
    ("names", "held_out"),
    [
        ("a.txt test.txt dev/a.txt val-00001-of-00002.parquet", "test.txt dev/a.txt val-00001-of-00002.parquet"),
        ("chats.jsonl chats_test.jsonl", "chats_test.jsonl"),
        ("train.de test_2016_flickr.de", "test_2016_flickr.de"),
        ("a.txt blood-test-results.txt dev-notes.md", ""),
        ("test.txt dev.txt", ""),
    ],
)
def test_which_names_are_those_of_splits(names, held_out):
    named = named_as_held_out(SourceFile(name, name, 1, "") for name in names.split())
    assert {file.name for files in named.values() for file in files} == set(held_out.split())


def test_a_file_named_test_is_held_out_unless_the_config_says_otherwise(data):
    shutil.move(data.folder / "c.jsonl", data.folder / "test.jsonl")
    for path in (".", "*.jsonl"):
        assert data.trained_on(path, validation="b.jsonl") == ["a.jsonl"]
        assert "Read as training data" not in data.warnings(path, validation="b.jsonl")
    assert "Read as training data: test.jsonl" in data.warnings("a.jsonl", "test.jsonl", validation="b.jsonl")
    recipe, config = data.config(".")
    config.data.split.test = 0.1
    assert recipe.completed(config).data.split.test == 0.1
    recipe, config = data.config(".")
    (written := data.folder.parent / "mine.yaml").write_text(recipe.suggest(config, "data"), encoding="utf-8")
    split = load_config(RECIPES, written)[1].data.split
    assert (split.paths(), list(split.shares())) == ({"test": [str(data.folder / "test.jsonl")]}, ["validation"])


@pytest.mark.parametrize(
    ("name", "text", "written"),
    [
        ("a.csv", "=1", b"text\r\n'=1\r\n"),
        ("a.CSV", "ü", codecs.BOM_UTF8 + "text\r\nü\r\n".encode()),
        ("a.jsonl", "ü", '{"text": "ü"}\n'.encode()),
        ("a.json", "ü", '[{"text": "ü"}]\n'.encode()),
    ],
)
def test_only_a_table_that_needs_it_gets_a_byte_order_mark(tmp_path, name, text, written):
    write_results(tmp_path / name, [{"text": text}], as_json, ["text"])
    assert (tmp_path / name).read_bytes() == written
