"""Registers a run's model and decides whether it becomes the champion. Safe to repeat."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from stagetune.training.config.schema import Promote
from stagetune.training.pipeline.scores import Comparison
from stagetune.training.registry.registry import Change, Judgement, Registry, State, Version


@dataclass(frozen=True)
class Contender:
    digest: str
    metrics: dict[str, float]

    as_version: Callable[[int], Version] | None = None
    """Describes it for the registry, given its number. The champion needs none."""

    comparison: Comparison | None = None
    """Of the run's model with this one."""

    targets: Mapping[str, dict[str, float]] = field(default_factory=dict)
    """The metrics of each further target."""


@dataclass(frozen=True)
class Contenders:
    model: Contender
    initial: Contender | None
    champion: Contender | None

    scored_by: str
    """The key of the model's validate stage."""

    objection: str | None = None
    """Why the model may not take the place of the one that is served, however well it scores."""

    is_refitted: bool = False
    """Whether a new champion will be refitted before it is served."""


@dataclass(frozen=True)
class Decision:
    version: int
    champion: int | None
    reason: str
    promoted_now: bool

    judgement: Judgement | None
    """The one that still stands, made now or by an earlier run."""


def _passes(comparison: Comparison, settings: Promote) -> tuple[bool, str]:
    if comparison.objections:
        return False, f"it is clearly worse in {' and '.join(comparison.objections)}"
    if comparison.probability is None:
        return False, "there is too little evidence for a test"
    passed = comparison.probability >= settings.confidence
    return (
        passed,
        f"the chance that it is better is {comparison.probability:.1%}, and {settings.confidence:.1%} is needed",
    )


class Gate:
    def __init__(self, settings: Promote, contenders: Contenders) -> None:
        self._settings = settings
        self._scored_by = contenders.scored_by
        self._model = contenders.model
        self._initial = contenders.initial
        self._champion = contenders.champion
        self._objection = contenders.objection
        self._is_refitted = contenders.is_refitted

    def decide(self, registry: Registry) -> Decision:
        registry.change(lambda state: self._register(state, self._model))
        event = registry.change(self._judge)
        state = registry.state()
        version = self._version(state)
        standing = self._standing_judgement(state)
        reason = standing.reason if standing else ""
        if standing and standing.challenger != version.number:
            reason = f"Version {version.number} has the weights of version {standing.challenger}. {reason}"
        return Decision(
            version=version.number,
            champion=state.champion.number if state.champion else None,
            reason=self._why_not_judged(state) or reason,
            promoted_now=bool(event and event.judged and event.judged.promoted),
            judgement=standing,
        )

    def _version(self, state: State) -> Version:
        version = state.with_digest(self._model.digest)
        assert version is not None
        return version

    @staticmethod
    def _register(state: State, contender: Contender) -> Change | None:
        if state.with_digest(contender.digest) or contender.as_version is None:
            return None
        return Change(registered=contender.as_version(len(state.versions) + 1))

    def _hearings(self, state: State) -> list[Judgement]:
        """A refusal for want of evidence stands only until there is some: it gave nothing away to fish with."""
        past = state.judgements_of(self._version(state))
        comparison = self._champion.comparison if self._champion else None
        return [it for it in past if it.is_tested or not (comparison and comparison.is_tested)]

    def _standing_judgement(self, state: State) -> Judgement | None:
        version, champion, past = self._version(state), state.champion, self._hearings(state)
        if champion is version:
            return next((judgement for judgement in past if judgement.promoted), None)
        return next((j for j in past if champion and j.champion == champion.number and not j.promoted), None)

    def _why_not_judged(self, state: State) -> str | None:
        """Why there is no judgement to make or to repeat."""
        version, champion = self._version(state), state.champion
        name = f"Version {version.number}"
        if champion is not version and version.identity in state.rolled_back:
            return f"{name} was rolled back, so only `stagetune models promote` can make it the champion again."
        if self._standing_judgement(state):
            return None
        if champion is version:
            return f"{name} is the champion: it was promoted by hand."
        if not self._settings.enabled:
            return f"{name} is registered and not promoted, because promote.enabled is false."
        if self._objection:
            return f"{name} is not judged: {self._objection}."
        if champion and any(past.champion == champion.number for past in self._hearings(state)):
            return f"{name} was judged before, and version {champion.number} was then promoted by hand."
        if champion and (self._champion is None or self._champion.digest != champion.model.digest):
            return f"{name} is not judged yet: the champion changed during this run. Run it again."
        return None

    def _judge(self, state: State) -> Change | None:
        if self._why_not_judged(state) or self._standing_judgement(state):
            return None
        number = self._version(state).number
        incumbent = self._champion if state.champion else self._initial
        if incumbent is None or incumbent.comparison is None:
            why = "there was no model to beat" if incumbent is None else "it is the starting model, unchanged"
            reason = f"Version {number} is the champion: {why}."
            return Change(judged=Judgement(challenger=number, promoted=True, reason=reason), new_champion=number)

        passed, evidence = _passes(incumbent.comparison, self._settings)
        judgement = Judgement(challenger=number, promoted=passed, reason="", scored_by=self._scored_by)
        judgement.is_tested = incumbent.comparison.is_tested
        event = Change(judged=judgement, new_champion=number if passed else None)
        if state.champion:
            event.awaits_refit = passed and self._is_refitted
            judgement.champion = state.champion.number
            judgement.champion_metrics, judgement.comparison = incumbent.metrics, incumbent.comparison
            judgement.champion_targets = dict(incumbent.targets)
            outcome = "replaces" if passed else "does not replace"
            judgement.reason = f"Version {number} {outcome} version {judgement.champion} as the champion: {evidence}."
        elif passed:
            judgement.reason = f"Version {number} beats its starting model and is the champion: {evidence}."
        else:
            entry = self._register(state, incumbent)
            event.registered = entry.registered if entry else None
            starter = event.registered or state.with_digest(incumbent.digest)
            assert starter is not None
            event.new_champion = judgement.champion = starter.number
            judgement.reason = (
                f"Version {number} does not beat its starting model: {evidence}. "
                f"The starting model is the champion, as version {starter.number}."
            )
        return event
