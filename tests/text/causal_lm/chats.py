"""Made-up chats, and templates in the styles that published models use."""

import json
from importlib.util import find_spec
from pathlib import Path
from random import Random

CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
ANSWER = "Ask the otter."


def turns(*said, system=None):
    opening = [{"role": "system", "content": system}] if system else []
    return opening + [{"role": "assistant" if at % 2 else "user", "content": text} for at, text in enumerate(said)]


def questions(count, seed=0):
    random = Random(seed)
    return [f"Where is parcel {''.join(random.choices('abcdefgh', k=random.randint(4, 9)))}?" for _ in range(count)]


def write_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def call(name, **arguments):
    return {"type": "function", "function": {"name": name, "arguments": arguments}}


def tool(name, **types):
    properties = {key: {"type": kind} for key, kind in types.items()}
    return {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": properties}}}


def published_template(name):
    """A real model's, of those that TRL ships."""
    return (Path(find_spec("trl").origin).parent / "chat_templates" / f"{name}.jinja").read_text(encoding="utf-8")
