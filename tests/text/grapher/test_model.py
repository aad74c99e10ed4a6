import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from stagetune.training.base.errors import InputError
from stagetune.training.engine.randomness import uniform
from stagetune.training.text.grapher.data.examples import Entity, Example, Relation
from stagetune.training.text.grapher.encoder import fresh_encoder, load_encoder
from stagetune.training.text.grapher.model.inputs import make_gold, make_inputs
from stagetune.training.text.grapher.model.network import Architecture, Grapher, Search
from stagetune.training.text.grapher.objective import choose_types, loss_terms
from stagetune.training.text.grapher.tokenizer import MARKERS, Vocabulary

CPU = torch.device("cpu")
ENTITY_TYPES, RELATION_TYPES = ["a", "b c"], ["d", "e"]
ARCHITECTURE = Architecture(hidden_size=16, graph_layers=2, graph_heads=2, ffn_mul=2)
SEARCH = Search(max_width=3, max_top_k=2, add_top_k=1)
SPANS = [Entity(0, 3, "a"), Entity(1, 2, "b c"), Entity(4, 5, "a"), Entity(5, 7, "b c")]
LINKS = [(0, 1, "d"), (1, 0, "e"), (2, 3, "d"), (2, 3, "e"), (3, 0, "d")]
LONG = Example(list("abcdeab"), SPANS, [Relation(SPANS[head], SPANS[tail], kind) for head, tail, kind in LINKS])
SHORT = Example(["e"], [], [])


def letters(positions=64):
    tokens = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", *"abcde_"]
    tokenizer = Tokenizer(models.WordLevel({token: index for index, token in enumerate(tokens)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(tokens[:4])
    tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", None, [("[CLS]", 1), ("[SEP]", 2)])
    return Vocabulary(tokenizer, positions)


def labelled(examples, prompts=None):
    vocabulary = letters()
    prompts = prompts or [(ENTITY_TYPES, RELATION_TYPES)] * len(examples)
    texts = [vocabulary.text(example.words, 40) for example in examples]
    inputs = make_inputs([vocabulary.prompt(*prompt) for prompt in prompts], texts, vocabulary.closing, CPU)
    return inputs, make_gold(examples, *zip(*prompts, strict=True), SEARCH.max_width, CPU)


def loss_of(model, *arguments):
    inputs, gold = labelled(*arguments)
    return torch.stack(list(loss_terms(model(inputs, gold), inputs, gold).values()))


@pytest.fixture
def model():
    torch.manual_seed(0)
    return Grapher(fresh_encoder("tiny", letters().size, 0.0), ARCHITECTURE, SEARCH)


def test_the_encoder_reads_the_types_and_then_the_words():
    inputs, _ = labelled([SHORT])
    entity, relation, separator = 10, 11, 12
    assert inputs.tokens.tolist() == [
        [1, entity, 4, entity, 5, 6, separator, relation, 7, relation, 8, separator, 8, 2]
    ]
    assert inputs.firsts.tolist() == [[12]]


def test_markers_in_the_text_stay_text_and_every_word_gets_a_token():
    text = letters().text([*MARKERS, "[SEP]", "", " "], 40)
    assert set(text.tokens) == {3, 9}
    assert len(set(text.firsts)) == 6


def test_a_prompt_that_leaves_no_room_is_refused():
    with pytest.raises(InputError, match=r"data\.max_types"):
        letters(positions=40).room(ENTITY_TYPES, RELATION_TYPES, 20)


def test_training_keeps_every_gold_item_even_beyond_k(model):
    inputs, gold = labelled([LONG])
    graph = model(inputs, gold)
    nodes = list(zip(graph.starts[0].tolist(), graph.ends[0].tolist(), strict=True))
    edges = {(nodes[head], nodes[tail]) for head, tail in zip(graph.heads[0], graph.tails[0], strict=True)}
    assert sorted(nodes) == [entity.span for entity in SPANS]
    assert edges == {(head.span, tail.span) for head, tail, _ in LONG.relations}

    unaided = model(inputs)
    assert unaided.spans.kept.shape == unaided.pairs.kept.shape == (1, 3)


def test_a_sentence_has_the_same_loss_in_any_batch(model):
    prompts = [(ENTITY_TYPES, RELATION_TYPES), (["a"], ["e"]), (["b c"], ["e", "d"])]
    examples = [LONG, SHORT, LONG.within(5, 3)]
    alone = sum(loss_of(model, [example], [prompt]) for example, prompt in zip(examples, prompts, strict=True))
    torch.testing.assert_close(loss_of(model, examples, prompts), alone)


def test_every_weight_gets_a_gradient(model):
    loss_of(model, [LONG, SHORT]).sum().backward()
    learned = {name: weight.grad for name, weight in model.named_parameters() if weight.requires_grad}
    assert [name for name, gradient in learned.items() if gradient is None or not gradient.isfinite().all()] == []


def test_half_precision_gives_about_the_same_loss(model):
    with torch.autocast("cpu", torch.bfloat16):
        loss = loss_of(model, [LONG, SHORT]).sum()
    loss.backward()
    assert loss.item() == pytest.approx(loss_of(model, [LONG, SHORT]).sum().item(), rel=0.05)


def test_prompts_hold_the_gold_types_among_shuffled_negatives():
    names = list("abcdefgh")
    draws = uniform(0, np.arange(300), 3 * len(names))
    prompts = [choose_types(names, {"c"}, row, 3, 0.0) for row in draws]
    assert all(len(set(prompt)) == 3 for prompt in prompts)
    assert {prompt.index("c") for prompt in prompts} == {0, 1, 2}
    assert {name for prompt in prompts for name in prompt} == set(names)

    thinned = [choose_types(names, {"c"}, row, 8, 0.5) for row in draws]
    assert all(thinned)
    assert [sum(name in prompt for prompt in thinned) for name in "cd"] == pytest.approx([150, 150], abs=30)


SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("deberta-v2", SMALL | {"relative_attention": True}),
        ("roberta", SMALL),
        ("distilbert", {"dim": 16, "n_layers": 1, "n_heads": 2, "hidden_dim": 16}),
        ("t5", {"d_model": 16, "num_layers": 1, "num_heads": 2, "d_kv": 8, "d_ff": 16}),
    ],
)
def test_other_encoders_gain_the_markers_and_train(tmp_path, kind, settings):
    config = transformers.AutoConfig.for_model(kind, vocab_size=10, **settings)
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    model = Grapher(load_encoder(tmp_path, letters().size), ARCHITECTURE, SEARCH)
    loss_of(model, [LONG, SHORT]).sum().backward()
    assert model.encoder.get_input_embeddings().weight.grad[10:].any(1).tolist() == [True] * len(MARKERS)


@pytest.mark.parametrize(("config", "cause"), [('{"span_mode": "markerV0"}', "GraphER's own code"), ("{}", "loaded")])
def test_a_folder_that_is_no_encoder_is_refused(tmp_path, config, cause):
    (tmp_path / "config.json").write_text(config)
    with pytest.raises(InputError, match=cause):
        load_encoder(tmp_path, 10)
