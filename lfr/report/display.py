"""How a dataset or a method is shown: the title, colour and citation in its own YAML file."""

import functools
import re
from collections.abc import Iterable, Mapping

import yaml

from lfr.experiment.schema import CHOICES, CONF, DISPLAY

Card = Mapping[str, str | None]
#: Okabe and Ito's colours, then Tol's muted ones. Each set is safe for colour blindness.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#332288", "#882255")
PALETTE_MORE = ("#117733", "#999933", "#AA4499", "#44AA99", "#CC6677", "#DDCC77", "#000000")


@functools.cache
def shipped(group: str) -> dict[str, Card]:
    files = sorted((CONF / group).glob("*.yaml")) if group in CHOICES else []
    nodes = (yaml.safe_load(path.read_bytes()) for path in files)
    return {node["name"]: {key: node.get(key) for key in DISPLAY} for node in nodes}


class Display:
    def __init__(self, noted: Mapping[str, Card] | None = None) -> None:
        """`noted` is what commands have recorded, by "group name"."""
        self._noted = noted or {}

    def _card(self, group: str, name: str) -> Card:
        built_in, card = shipped(group), self._noted.get(f"{group} {name}", {})
        titles = {other["title"] for key, other in built_in.items() if key != name}
        # A renamed choice, or one that extends another, would pass for that other.
        if not card.get("title") or card["title"] in titles:
            return built_in.get(name) or ({} if card.get("title") else card)
        return card

    def title(self, group: str, name: str) -> str:
        return str(self._card(group, name).get("title") or name)

    def citations(self, group: str, names: Iterable[str]) -> list[str]:
        display = ((name, self._card(group, name)) for name in dict.fromkeys(names))
        return [
            f"{self.title(group, n)}: {card['citation']}"
            for n, card in display
            if card.get("citation")
        ]

    def colours(self, group: str, names: Iterable[str]) -> list[str]:
        """Each its own, unless it has none or an earlier one has taken it."""
        own = [str(self._card(group, name).get("colour")) for name in names]
        spare = [colour for colour in (*PALETTE, *PALETTE_MORE) if colour not in own]
        chosen: list[str] = []
        for colour in own:
            usable = re.fullmatch("#[0-9a-fA-F]{6}", colour) and colour not in chosen
            chosen.append(colour if usable else spare.pop(0) if spare else PALETTE[len(chosen) % 8])
        return chosen
