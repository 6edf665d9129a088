"""What the paper names, and the values that its appendix prints for Tables 7-11."""

DATASETS = ("cora", "citeseer", "pubmed", "coauthor_cs", "amazon_photo")
HETEROPHILOUS = ("wisconsin", "chameleon")
BACKBONES = ("gcn", "jknet", "sgc", "graph_unet", "gcnii")
ATTACKS = ("nettack_one", "nettack_multi", "mettack")
DEFENSES = ("none", "jaccard", "svd", "gnnguard", "prognn", "lfr")
#: The project's own method stays out of the paper's columns.
OWN_DEFENSE = "lfr_screen"

TITLES = {
    "cora": "Cora",
    "citeseer": "Citeseer",
    "pubmed": "Pubmed",
    "coauthor_cs": "Coauthor CS",
    "amazon_photo": "Amazon Photo",
    "wisconsin": "Wisconsin",
    "chameleon": "Chameleon",
    "demo": "demo (synthetic)",
    "gcn": "VanillaGCN",
    "jknet": "JK-Net",
    "sgc": "SGC",
    "graph_unet": "Graph-U-Net",
    "gcnii": "GCNII",
    "mlp": "MLP",
    "nettack_one": "Nettack-One",
    "nettack_multi": "Nettack-Multi",
    "mettack": "Mettack",
    "prbcd": "PRBCD",
    "jaccard": "Jaccard",
    "svd": "SVD",
    "gnnguard": "GNNGuard",
    "prognn": "Pro-GNN",
    "lfr": "LFR",
    "lfr_noshare": "LFR-NoShare",
    "lfr_screen": "lfr_screen (ours)",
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
#: The settings that make a defense the one that the paper's columns mean.
AS_PUBLISHED = {
    "defense.band": "low",
    "defense.filter": "learned",
    "defense.training": "alternating",
    "protocol.adjacency": "normalized",
}


def title(name: str, none: str = "Undefended") -> str:
    return none if name == "none" else TITLES.get(name, name)
