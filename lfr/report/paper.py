"""What the paper names, and the values that its appendix prints for Tables 7-11."""

from lfr.experiment.schema import GROUPS
from lfr.report.display import shipped

DATASETS = ("cora", "citeseer", "pubmed", "coauthor_cs", "amazon_photo")
HETEROPHILOUS = ("wisconsin", "chameleon")
BACKBONES = ("gcn", "jknet", "sgc", "graph_unet", "gcnii")
ATTACKS = ("nettack_one", "nettack_multi", "mettack")
DEFENSES = ("none", "jaccard", "svd", "gnnguard", "prognn", "lfr")
#: The problems that Appendix G names, each with the metric that judges it.
APPENDIX_G = LINKS, GRAPHS = ("link", "roc_auc"), ("graph", "accuracy")
#: The project's own method stays out of the paper's columns.
OWN_DEFENSE = "lfr_screen"

TITLES = {
    name: str(card["title"])
    for group in GROUPS
    for name, card in shipped(group).items()
    if card["title"] and name != "none"
}

#: Nodes, edges, classes, features, density.
TABLE_7 = {
    "cora": (2708, 5429, 7, 1433, 0.0004),
    "citeseer": (3327, 4732, 6, 3703, 0.0004),
    "pubmed": (19717, 44338, 3, 500, 0.0001),
    "coauthor_cs": (18333, 81894, 15, 6805, 0.0001),
    "amazon_photo": (7487, 119043, 8, 745, 0.0011),
}
TABLE_8 = dict(zip(DATASETS, (0.610, 0.198, 0.313, 0.005, 0.190), strict=True))
#: Undefended, NoShare, LFR.
TABLE_9 = {
    ("cora", "gcn"): (0.771, 0.778, 0.791),
    ("citeseer", "gcn"): (0.654, 0.663, 0.670),
    ("amazon_photo", "gcn"): (0.824, 0.670, 0.843),
}
TABLE_10 = dict(zip(DATASETS, (2.351, 3.764, 480.583, 426.237, 55.003), strict=True))
#: Clean and attacked, for each of undefended, GNNGuard and LFR.
TABLE_11 = {
    ("wisconsin", "gcn"): (0.478, 0.434, 0.487, 0.461, 0.526, 0.480),
    ("wisconsin", "jknet"): (0.488, 0.433, 0.509, 0.469, 0.523, 0.483),
    ("chameleon", "gcn"): (0.496, 0.395, 0.488, 0.472, 0.516, 0.446),
    ("chameleon", "jknet"): (0.494, 0.386, 0.461, 0.441, 0.553, 0.465),
}
#: The ± that it prints, in the same order.
SPREADS_9 = {
    ("cora", "gcn"): (0.010, 0.012, 0.012),
    ("citeseer", "gcn"): (0.012, 0.012, 0.015),
    ("amazon_photo", "gcn"): (0.012, 0.015, 0.015),
}
SPREADS_11 = {
    ("wisconsin", "gcn"): (0.013, 0.067, 0.016, 0.063, 0.019, 0.033),
    ("wisconsin", "jknet"): (0.014, 0.023, 0.022, 0.031, 0.058, 0.025),
    ("chameleon", "gcn"): (0.014, 0.012, 0.011, 0.010, 0.032, 0.021),
    ("chameleon", "jknet"): (0.013, 0.027, 0.012, 0.021, 0.039, 0.026),
}
#: The settings that make a defense the one that the paper's columns mean.
AS_PUBLISHED = {
    "defense.basis": "eigen",
    "defense.band": "low",
    "defense.filter": "learned",
    "defense.training": "alternating",
    "protocol.adjacency": "normalized",
}


def title(name: str, none: str = "Undefended") -> str:
    return none if name == "none" else TITLES.get(name, name)
