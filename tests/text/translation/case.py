from stagetune.training.text.splits import TextSplit, split_of
from stagetune.training.text.translation.demo import sentences
from stagetune.training.text.translation.objective import objectives
from stagetune.training.text.translation.text import identity
from tests.support.cases import RecipeCase

CONFIG = """\
recipe: translation
data: {path: data/pairs.tsv, split: {validation: 0.1, test: 0.1}}
tokenizer: {vocab_size: 400}
predictor: {init: "scratch:tiny", width: 16, layers: 2, steps: 12, batch_size: 7, teacher_forcing: 0.5}
validate: {beam: 2}
"""


def write_pairs(path, pairs):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{source}\t{target}\n" for source, target in pairs), encoding="utf-8")


def write(folder):
    write_pairs(folder / "data/pairs.tsv", sentences(250))
    (folder / "translation.yaml").write_text(CONFIG)
    return folder / "translation.yaml"


def edit_data(folder):
    pairs, shares = sentences(250), TextSplit(validation=0.1, test=0.1).shares()
    index = next(index for index, pair in enumerate(pairs) if split_of(identity(pair[0]), shares) == "train")
    pairs[index] = pairs[index][0], "Quizzical quizzes, quizzically quizzed."
    write_pairs(folder / "data/pairs.tsv", pairs)


CASE = RecipeCase(write, edit_data, "data.max_length=14", objectives)
