import re


def tells(text, *facts):
    """Whether these numbers, dates and key words stand in the text, whole and in this order, whatever its wording."""
    whole = (rf"(?<![\w.,-]){re.escape(str(fact))}(?!\w|[.,-]\d)" for fact in facts)
    return re.search(".*".join(whole), text, re.DOTALL) is not None
