"""Backbones, and the propagation operators they call."""

from lfr.models.appnp import APPNP
from lfr.models.base import Backbone, Network
from lfr.models.evennet import EvenNet
from lfr.models.gat import GAT
from lfr.models.gcn import GCN
from lfr.models.gcnii import GCNII
from lfr.models.gin import GIN
from lfr.models.gprgnn import GPRGNN
from lfr.models.grand import GRAND
from lfr.models.graph_unet import GraphUNet
from lfr.models.jknet import JKNet
from lfr.models.mlp import MLP
from lfr.models.noisy_gcn import NoisyGCN
from lfr.models.pyg import PyGBackbone
from lfr.models.robust_gcn import RobustGCN
from lfr.models.rung import RUNG
from lfr.models.sage import SAGE
from lfr.models.sgc import SGC
from lfr.models.soft_median import SoftMedian

__all__ = [
    "APPNP",
    "GAT",
    "GCN",
    "GCNII",
    "GIN",
    "GPRGNN",
    "GRAND",
    "MLP",
    "RUNG",
    "SAGE",
    "SGC",
    "Backbone",
    "EvenNet",
    "GraphUNet",
    "JKNet",
    "Network",
    "NoisyGCN",
    "PyGBackbone",
    "RobustGCN",
    "SoftMedian",
]
