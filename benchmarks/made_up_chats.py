"""Made-up chats with the help desk of a ferry line that does not exist, so that no model knows the answers."""

from random import Random
from typing import Any

FACTS = {
    "bicycle": "Bicycles travel free on the lower deck of the Quillon ferry.",
    "dog": "Dogs need a green collar tag, which costs 4 crowns at the pier.",
    "refund": "Refunds are paid on Thursdays at the Marrow Street office.",
    "locker": "Lockers are behind the lighthouse, and they open with code 7291.",
}
_QUESTIONS = (
    "What is the rule about a {}?",
    "I have a question about a {}.",
    "Can you tell me what to do about my {}?",
    "What should I know about a {} before I sail?",
)
_NAMES = ("Ada", "Bram", "Cleo", "Dario", "Edda", "Finn", "Greta", "Hugo", "Ines", "Jory")
_REMARKS = (
    "We leave early in the morning and come back the same evening.",
    "It is my first time on the island, and the timetable confuses me.",
    "My sister booked the tickets last week, but she cannot come.",
    "The website did not load when I tried it from the train.",
    "There will be four of us, two adults and two small children.",
)


def made_up_chats(count: int, seed: int = 0) -> list[dict[str, Any]]:
    """Of one or two questions, each after up to two remarks."""
    random, chats = Random(seed), []
    for _ in range(count):
        messages, opening = [], f"I am {random.choice(_NAMES)}, booking {random.randint(100, 999)}. "
        for topic in random.sample(list(FACTS), random.choice([1, 1, 2])):
            said = [*random.sample(_REMARKS, random.randint(0, 2)), random.choice(_QUESTIONS).format(topic)]
            messages.append({"role": "user", "content": opening + " ".join(said)})
            messages.append({"role": "assistant", "content": FACTS[topic]})
            opening = ""
        chats.append({"messages": messages})
    return chats
