"""The default method, `auto`: a stacked ensemble of neighbor votes, kriging and additive models.

Start with `ensemble` for prediction and with `ensemble_training` for fitting.

- Ensemble: `method` (the entry point), `ensemble_parameters`, `training_set`, `stacking`, `ensemble_explanation`.
- Neighbor weights: `kriging`.
- Additive models: `additive_model`, whose terms are in `main_effects`, `interaction_effects`, `text_effects` and
  `lookup_tables`.
- The smooth additive model: `gam`, with `gam_basis`, `gam_priors` and `glm_solver`.
- The boosted additive model: `gradient_boosting`, with `tree_aggregation`.
- The second distance: `embedding_distance`, which is learned by `nca` with `nca_basis`.
- Extrapolation in time: `damped_trend`.

Array shapes use these names throughout. "columns" are the columns of the cases, followed by the phases of any
seasonalities. "outputs" is 1 for regression and the number of classes for classification; the training targets and
the coefficients of a binary classifier have only the output of the second class.
"""
