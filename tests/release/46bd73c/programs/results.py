from lfr import api

rows = api.results("outputs/reference")
cora = rows.query("dataset == 'cora' and backbone == 'gcn' and protocol == 'paper'")
poisoned = cora.query(
    "attack == 'mettack' and `attack.mode` == 'poisoning' and `attack.rate` == 0.1"
)
print(poisoned.groupby("variant").accuracy.agg(["mean", "std", "count"]).to_string())
