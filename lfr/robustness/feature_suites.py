"""The suites for changed features and for injected nodes."""

from typing import Any

from lfr.attacks import FeaturePGD, PGDInjection, RandomFeatures, RandomInjection
from lfr.attacks.base import GlobalAttack
from lfr.attacks.features.editing import FeatureBudget
from lfr.attacks.features.injection import InjectionBudget
from lfr.defenses import Defense
from lfr.robustness.suite import SOURCE_BACKBONE, BaseSuite, Member, transferred
from lfr.robustness.victim import Victim


def _adaptive_and_transferred(name: str, attack: GlobalAttack, victim: Victim) -> list[Member]:
    members = [Member(name, "adaptive", attack)]
    if victim.profile.reweighs or victim.profile.rewires_by_features:
        held = attack.model_copy(update={"through_reweighting": False})
        members.append(Member(f"{name}_held", "adaptive", held))
    return members + transferred(name, attack, SOURCE_BACKBONE)


class FeatureSuite(FeatureBudget, BaseSuite):
    """All attacks on the features of existing nodes."""

    budget_label = "Change of the features, %"

    def _budget(self) -> dict[str, Any]:
        return {"rate": self.rate, "editable": self.editable}

    def control(self) -> GlobalAttack:
        return RandomFeatures(**self._budget())

    def attacks(self, victim: Victim) -> list[Member]:
        attack = FeaturePGD(**self._budget(), epochs=self.steps(60))
        return _adaptive_and_transferred("feature_pgd", attack, victim)

    def can_move(self, victim: Victim) -> bool:
        return True


class InjectionSuite(InjectionBudget, BaseSuite):
    """All attacks that add nodes."""

    budget_label = "Injected nodes, % of the nodes"

    def _budget(self) -> dict[str, Any]:
        return {"nodes": self.nodes, "edges": self.edges, "ones": self.ones}

    def control(self) -> GlobalAttack:
        return RandomInjection(**self._budget())

    def attacks(self, victim: Victim) -> list[Member]:
        attack = PGDInjection(**self._budget(), epochs=self.steps(100))
        return _adaptive_and_transferred("injection", attack, victim)

    def can_move(self, victim: Victim) -> bool:
        defense = victim.profile.defense
        if isinstance(defense, Defense) and not defense.traits.inputs.hears_new_nodes:
            return False
        return victim.profile.reads_edges or victim.profile.rewires_by_features
