# ruff: noqa: B018, F821
from lfr import api
from lfr.attacks import PGD
from lfr.defenses import Jaccard
from lfr.models import GCN

result = api.defend(data, Jaccard(), GCN(lr="auto", hidden="auto"), trials=30)
result.chosen  # by the names of chosen.*

api.defend(data, Jaccard(), my_module, lr="auto", search_space={"lr": [0.001, 0.01]})
api.defend(data, Jaccard(), validation_attack=PGD(rate=0.05))
