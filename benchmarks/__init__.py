"""Benchmarks of ibl's speed and accuracy against peer libraries. Run a module with `python -m benchmarks.NAME`.

Speed: `headline_suite` and `extended_suite` (which includes `feature_suite`) define jobs. They build their input files
with `datasets` and `job_setup`, and `harness` runs them as whole processes through `measurement`.

Accuracy: `accuracy`, `ablation`, `temporal_holdout`, `text_columns`, `interval_coverage`, `robustness`, `imputation`
and `error_detection` are scripts. They share `problems`, `learners` and `scoring`, and the last two also
`preprocessing`.

`peers/` holds the standalone scripts of the other libraries, and `peer_environment` selects their interpreter.
"""
