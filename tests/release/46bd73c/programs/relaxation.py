from lfr.defenses.base import relaxed


def relaxation(self, task, fit):
    return lambda graph: relaxed(task, graph.scaled(0.5).adjacency())
