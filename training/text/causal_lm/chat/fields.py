"""The rule that nothing in a record is dropped in silence: a field is read, is plainly metadata, or is refused."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from typing import Any

# Each set holds words of a field's name, in the singular.
_MEDIA = {"image", "img", "picture", "photo", "screenshot", "audio", "speech", "video", "attachment", "pdf"}
_SAID = {
    *("question", "prompt", "instruction", "input", "query", "context", "passage", "document", "hint"),
    *("choice", "option", "candidate", "answer", "response", "completion", "output", "target", "solution", "chosen"),
    *("reasoning", "rationale", "explanation", "thought", "text", "content", "message", "tool", "function", "system"),
}
_BOOKKEEPING = {
    *("id", "uid", "uuid", "guid", "idx", "index", "hash", "version", "meta", "metadata", "info", "stat", "usage"),
    *("source", "origin", "dataset", "subset", "split", "url", "license", "author", "annotator", "model", "name"),
    *("category", "topic", "subject", "domain", "task", "type", "tag", "lang", "language", "locale", "country"),
    *("score", "rating", "reward", "quality", "difficulty", "level", "status", "count", "length", "token", "logprob"),
    *("date", "time", "timestamp", "created", "updated", "at", "signature", "moderation", "config", "control"),
    *("fingerprint", "keyword", "intent", "effort", "by", "reviewer", "owner", "team", "department", "generator"),
}
_MARKING = {"loss", "train", "training", "trainable", "learn", "weight", "mask", "masked", "skip", "ignore", "exclude"}

_APPROVING = {"correct", "correctness", "good", "desirable", "approved", "accepted", "preferred", "valid", "keep"}
_APPROVING |= {"verified", "passed", "success", "helpful", "liked"}
_LEARN_IF_TRUE = {"weight", "loss", "train", "training", "trainable", "learn", "label", "kto_tag"}
_LEARN_IF_TRUE |= {"loss_weight", "loss_scale", "loss_mask", "step_loss_mask", "sample_weight", "train_on_turn"}
_LEARN_IF_FALSE = {"masked"}
_DISAPPROVING = {"bad", "wrong", "incorrect", "rejected", "undesirable"}
_VERDICTS = {"feedback", "verdict", "vote", "thumb", "preference"}
_THUMBS_DOWN = {"false", "no", "negative", "down", "thumbsdown", "dislike", *_DISAPPROVING}
_SWITCHES = {"on", "off", "true", "false", "enabled", "disabled", "adaptive", "auto", "none", "low", "medium", "high"}

_TAG = re.compile(r"[!-~]+")  # one word of ASCII
_MEDIA_FILE = re.compile(r"^data:\w+/|\.(png|jpe?g|gif|webp|bmp|tiff?|wav|mp3|flac|ogg|m4a|mp4|webm|mov)$", re.I)
_SENTENCE = re.compile(r"(\S+\s+){3}.*[.?!:]\s*|.*[\u3002\uff1f\uff01]\s*", re.DOTALL)
_LONGEST_LABEL = 120  # characters; a longer `source` or `task` is a text, and so is a sentence
_STRUCTURE = ("role", "from", "type")


class Fault(Exception):
    """What is wrong with a record, and the fix."""


def letting_go(name: str) -> str:
    return f"to go on without it, set data.ignore to [{name}]"


def is_blank(value: object) -> bool:
    if isinstance(value, Mapping | list):
        return all(map(is_blank, value.values() if isinstance(value, Mapping) else value))
    return value is None or value != value or (isinstance(value, str) and not value.strip())


def parsed(value: object) -> Any:
    """A list or an object that was stored as JSON text, once or more. Any other value stays as it is."""
    inner = value
    while isinstance(inner, str) and inner.lstrip().startswith(("[", "{", '"')):
        try:
            inner = json.loads(inner, strict=False)
        except (ValueError, RecursionError):
            break
    return inner if isinstance(inner, list | dict) else value


@lru_cache(1024)
def _words(name: str) -> list[str]:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    known = _MEDIA | _SAID | _BOOKKEEPING | _MARKING | _APPROVING
    return [it if it in known else re.sub("ies$", "y", it).removesuffix("s") for it in map(str.lower, words)]


def take_marks(fields: dict[str, Any]) -> bool:
    """Removes the fields that say whether to learn an answer, and tells whether one says not to."""
    withheld = False
    for name, value in list(fields.items()):
        key, flag = "_".join(_words(name)), str(value).strip().lower()
        if key == "label" and flag not in ("true", "false"):
            if flag in {"0", "0.0", "-1", "no", *_DISAPPROVING}:
                cause = f"the label {value!r} may be a class, or may mean that the answer is not to be learnt"
                raise Fault(cause, f"write true or false; or, {letting_go(name)}")
        elif key in _LEARN_IF_TRUE | _LEARN_IF_FALSE:
            if flag not in ("true", "false", "0", "1", "0.0", "1.0"):
                cause = f"{name!r} is {value!r:.40}, but an answer is either learnt or not"
                raise Fault(cause, f"write true or false; or, {letting_go(name)}")
            withheld |= (flag in ("true", "1", "1.0")) == (key in _LEARN_IF_FALSE)
            del fields[name]
    return withheld


def refuse_media_and_marks(name: str, value: object) -> None:
    """Marks whose sense is known have been taken by now."""
    words = _words(name)
    ending = set(words[-1:])
    is_named = _MEDIA & set(words) and not isinstance(value, int | float) and not ending & (_BOOKKEEPING - {"url"})
    may_be_file = not ending & (_BOOKKEEPING - {"name"})
    is_file = may_be_file and any(_TAG.fullmatch(it) and _MEDIA_FILE.search(it) for it in leaves(value))
    if is_named or is_file:
        raise Fault(f"{name!r} holds {value!r:.40}, and images and sound are not read", letting_go(name))
    if _speaks_against(name, value) or (_MARKING & set(words) and words[-1] not in _BOOKKEEPING):
        cause = f"{name!r} may say what is to be learnt, in a way that is not read"
        raise Fault(cause, f"give each answer that is not to be learnt `train: false`; or, {letting_go(name)}")


def _speaks_against(name: str, value: object) -> bool:
    """Whether it calls the answer a bad one, or holds a field that does."""
    if isinstance(value, Mapping):
        return any(_speaks_against(str(key), it) for key, it in value.items())
    words = set(_words(name))
    if isinstance(value, str):
        return bool(words & _VERDICTS) and re.sub("[^a-z]", "", value.lower()) in _THUMBS_DOWN
    if isinstance(value, bool) or (value in (0, 1) and re.match("is[_A-Z]", name)):
        against = _DISAPPROVING | _LEARN_IF_FALSE if value else _APPROVING | _LEARN_IF_TRUE
        return bool(words & against)
    return False


def is_switch(value: object) -> bool:
    """Such as `reasoning: "off"` or `thinking: {type: enabled}`: how a model was run, and nothing that it thought."""
    said = [it for it in _values(value) if isinstance(it, str | bool)]
    return bool(said) and all(str(it).strip().lower() in _SWITCHES for it in said)


def is_metadata(name: str, value: object) -> bool:
    """By its name; or a number, a flag or one word, under a name that promises nothing said."""
    words = _words(name)
    said = (bool(_SAID & set(words)) and name != "tool_choice") or (
        len(name) == 1 and name != "n"
    )  # A, B and C are options
    if said and words[-1:] in (["idx"], ["index"]):  # which option is right
        return False
    if words and words[-1] in _BOOKKEEPING:
        if isinstance(value, str):
            is_label = len(value) <= _LONGEST_LABEL and not _SENTENCE.fullmatch(value)
            return is_label or words[-1] in ("meta", "metadata") or bool(_TAG.fullmatch(value))
        return not said or all(map(_TAG.fullmatch, leaves(value)))
    if isinstance(value, Mapping | list | bytes):
        return not said and all(isinstance(it, int | float) for it in _values(value))
    if isinstance(value, str):
        return not said and bool(_TAG.fullmatch(value))
    is_about = isinstance(value, bool) or not _BOOKKEEPING.isdisjoint(words) or words[:1] in (["num"], ["n"])
    return not said or (is_about and len(words) > 1)


def _values(value: object, without: Collection[str] = ()) -> Iterator[object]:
    if isinstance(value, Mapping):
        value = [it for key, it in value.items() if key not in without]
    if isinstance(value, list):
        for item in value:
            yield from _values(item, without)
    elif not is_blank(value):
        yield value


def leaves(value: object) -> Iterator[str]:
    """All that a value says."""
    return (str(it).strip() for it in _values(value, _STRUCTURE))


def is_repeated_in(text: str, value: object) -> bool:
    """Whether the chat already says all that the field does, as a `prompt` beside `messages` may."""
    unmatched = set(leaves(value)).difference(text.split("\n"))
    return all(it in text and (len(it) >= 8 or re.search(rf"(?<!\w){re.escape(it)}(?!\w)", text)) for it in unmatched)
