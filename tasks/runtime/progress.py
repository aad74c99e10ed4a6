"""A stage's events as lines of text, for logs and plain terminals."""

import time

from stagetune.training.pipeline.job import Event


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h {minutes:02d}m" if hours else f"{minutes}m {rest:02d}s" if minutes else f"{rest}s"


def step_details(event: Event) -> str:
    metrics = event["metrics"]
    speed = f"{metrics['samples_per_second']:,.{0 if metrics['samples_per_second'] >= 10 else 2}f} samples/s"
    return f"loss {metrics['loss']:.4f}, {speed}, {duration(event['seconds_left'])} left"


class Narrator:
    """Turns events into lines, with at most one line of progress every few seconds."""

    def __init__(self, every_seconds: float) -> None:
        self._every = every_seconds
        self._last = -every_seconds

    def line(self, event: Event) -> str | None:
        kind = event["kind"]
        if kind in ("log", "warning"):
            return str(event["message"])
        if kind == "resumed":
            return f"Resuming from the checkpoint at step {event['step']}."
        if kind == "validation":
            monitor = event["monitor"]
            return f"step {event['step']}: validation {monitor.replace('_', ' ')} {event['metrics'][monitor]:.4f}"
        if kind not in ("step", "progress") or time.monotonic() - self._last < self._every:
            return None
        self._last = time.monotonic()
        if kind == "step":
            return f"step {event['step']}/{event['total']}: {step_details(event)}"
        return f"{event['label'] or 'done'}: {event['done'] / max(event['total'], 1):.0%}"
