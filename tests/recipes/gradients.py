"""What makes the gradients of two layouts or devices comparable."""

from copy import copy
from dataclasses import is_dataclass


def switch_off_dropout(owner):
    for name, value in vars(owner).items():
        if isinstance(value, float) and "drop" in f"{type(owner).__name__} {name}".lower():
            vars(owner)[name] = 0.0
        elif is_dataclass(value):  # a model's settings, perhaps a preset that others share
            vars(owner)[name] = copy(value)
            switch_off_dropout(vars(owner)[name])
