name: feature_suite
title: Worst case on features
citation: this project
_target_: lfr.robustness.feature_suites.FeatureSuite
rate: 0.1  # as for feature_pgd
editable: test  # or all, or a list of node ids
mode: evasion  # or poisoning
effort: 1.0  # scales every member's steps; below 1 only for a dry run
