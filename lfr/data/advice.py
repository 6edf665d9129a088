"""One refusal for all that is in doubt, with overrides that were tried and give a graph."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from lfr.core.errors import InputError
from lfr.core.graph import Graph
from lfr.data.cleaning import checked
from lfr.data.contents import Item, items_of, listing, readings
from lfr.data.folders import Folder
from lfr.data.layouts import parts_in
from lfr.data.options import Part, Unclear, Unsettled, typed

_MOST_TRIES = 16


@dataclass
class Advice:
    """It is followed here until a graph is read, so that the user is refused only once."""

    given: Folder
    items: list[Item] | None = None  # what the files hold, once a part was unclear
    causes: dict[str, str] = field(default_factory=dict)  # by what each is about
    changes: dict[str, Any] = field(default_factory=dict)

    def _advised(self) -> Folder:
        return Folder(self.given.path, self.given.options.model_copy(update=self.changes))

    def offers(self, part: Part | None) -> Iterator[dict[str, Any]]:
        """The overrides for the likeliest readings of a part, within what the user has named."""
        folder = self._advised()
        self.items = self.items or items_of(folder)
        if part and folder.options.format != "tu":
            for reading in readings(self.items, part, folder):
                texts = tuple(item.address.seen_from(folder.folder) for item in reading)
                if all(map(reading[0].address.is_within, self.given.named(part))):
                    yield {f"{part}_from": texts if len(texts) > 1 else texts[0]}

    def followed(self, error: InputError | None = None) -> Graph | InputError:
        """The graph that it leads to, or else the refusal that it cannot settle."""
        offered: list[dict[str, Any]] = []
        while True:
            if error:
                answers = [error.changes] if isinstance(error, Unsettled) else []
                answers += islice(self.offers(error.part), 3) if isinstance(error, Unclear) else []
                answers = [answer for answer in answers if answer not in offered]
                if not answers or len(offered) == _MOST_TRIES:
                    return error
                cause = error.question if isinstance(error, Unsettled) else str(error)
                self.causes.setdefault(getattr(error, "part", cause), cause)
                self.changes |= answers[0]
                offered.append(answers[0])
            try:
                return checked(parts_in(self._advised())).graph
            except InputError as later:
                error = later

    def complete(self, part: Part) -> None:
        """Offer a part that the graph could do without, if it is read too."""
        for offer in islice(self.offers(part), 1):
            trial = replace(self, causes=dict(self.causes), changes=self.changes | offer)
            if isinstance(trial.followed(), Graph) and "random_split" not in trial.changes:
                self.causes, self.changes = trial.causes, trial.changes

    def refusal(self, error: InputError) -> InputError:
        options = self.given.options
        outcome = self.followed(error)
        held = [] if self.items is None else [listing(self.items, self.given)]
        if isinstance(outcome, Graph):
            has_features = outcome.has_features or options.features_from or options.features_file
            if held and not has_features:
                self.complete("features")
            if held and not (options.random_split or (outcome.origin and outcome.origin.splits)):
                self.complete("split")
            return Unsettled("\n".join([*self.causes.values(), *held]), **self.changes)
        # Overrides that lead to another refusal are no advice.
        rest = outcome.cause if isinstance(outcome, Unsettled) else str(outcome)
        rest = f"Even with {typed(self.changes)}, this remains: {rest}" if self.changes else rest
        if getattr(outcome, "part", None) == "labels" and not options.labels_from:
            links = replace(self, causes={}, changes=self.changes | {"labelled": False})
            links.changes.pop("labels_from", None)
            if isinstance(links.followed(), Graph):
                held.append(f"For links alone, add: {typed(links.changes)} problem=link")
        return InputError("\n".join([*self.causes.values(), rest, *held]))
