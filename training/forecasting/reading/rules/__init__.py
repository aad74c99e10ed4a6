"""The rules that mend flawed bars."""
