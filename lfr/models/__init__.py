"""Backbones, and the propagation operators they call."""

from lfr.models.base import Backbone, Network
from lfr.models.gcn import GCN
from lfr.models.gcnii import GCNII
from lfr.models.graph_unet import GraphUNet
from lfr.models.jknet import JKNet
from lfr.models.mlp import MLP
from lfr.models.pyg import PyGBackbone
from lfr.models.sgc import SGC

__all__ = ["GCN", "GCNII", "MLP", "SGC", "Backbone", "GraphUNet", "JKNet", "Network", "PyGBackbone"]
