"""Where graphs come from: the catalogue, PyG's loaders, users' files and the demo generator."""

from lfr.data.base import Dataset
from lfr.data.catalogue import Catalogued
from lfr.data.demo import Demo
from lfr.data.pyg import PyG
from lfr.data.user_files import Files

__all__ = ["Catalogued", "Dataset", "Demo", "Files", "PyG"]
