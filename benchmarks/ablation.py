"""Measures the default model's error without each of its parts, relative to the full model's error.

Usage: python -m benchmarks.ablation SOURCE

The stacking weights of the remaining components are refitted for each ablation. docs/accuracy.md gives the results.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import pandas as pd

import ibl_cli as ibl
from benchmarks.learners import fit_default_model, predict_test_rows
from benchmarks.problems import SOURCE_HELP, Problem, create_argument_parser, load_problems
from benchmarks.scoring import Metrics, compute_errors, make_test_masks, print_results
from ibl_cli.methods.auto.additive_model import AdditiveModel
from ibl_cli.methods.auto.ensemble_training import fit_all_components, predict_out_of_fold
from ibl_cli.methods.auto.stacking import fit_stacking_weights
from ibl_cli.methods.auto.training_set import TrainingSet


@dataclass(frozen=True)
class Ablation:
    """The ensemble components to remove, and the index of the additive model to replace with zeros, if any."""

    component_names: tuple[str, ...]
    additive_model_index: int | None = None


ABLATIONS = {
    "votes": Ablation(("vote", "embedded vote")),
    "kriging": Ablation(("kriged", "embedded kriged", "adjusted", "adjusted by steps")),
    "adjustment": Ablation(("adjusted", "adjusted by steps")),
    "gam": Ablation(("adjusted", "trend"), additive_model_index=0),
    "boosting": Ablation(("adjusted by steps", "steps"), additive_model_index=1),
    "embedding": Ablation(("embedded vote", "embedded kriged")),
}


def iter_ablated_models(full_model: ibl.IBLModel) -> Iterator[tuple[str, ibl.IBLModel]]:
    """Yield the name of each of ABLATIONS, and `full_model` with that ablation applied."""
    model = full_model._model
    training_set = TrainingSet.from_case_index(model.case_index, model.settings.seed)
    parameters, *fold_parameters = fit_all_components(model.case_index, model.settings, training_set)
    out_of_fold = predict_out_of_fold(model.case_index, training_set, fold_parameters)
    for name, ablation in ABLATIONS.items():
        remaining_outputs = {
            component_name: outputs
            for component_name, outputs in out_of_fold.outputs_by_component.items()
            if component_name not in ablation.component_names
        }
        additive_models = list(parameters.additive_models)
        additive_scores = list(out_of_fold.additive_scores)
        if (index := ablation.additive_model_index) is not None:
            removed_model = additive_models[index]
            additive_models[index] = AdditiveModel(0 * removed_model.intercept, removed_model.is_logistic)
            additive_scores[index] = 0 * additive_scores[index]
        ablated_state = fit_stacking_weights(
            replace(parameters, additive_models=tuple(additive_models)),
            replace(out_of_fold, outputs_by_component=remaining_outputs, additive_scores=additive_scores),
            training_set.is_classification,
        )
        yield name, ibl.IBLModel(replace(model, state=ablated_state))


def evaluate_ablations(problem: Problem) -> Metrics:
    """Return the full model's mean error over the tested folds, and each ablated model's as a ratio to it."""
    fold_errors = []
    for test_mask in make_test_masks(problem):
        full_model = fit_default_model(problem, test_mask)
        errors = {}
        for name, model in [("full", full_model), *iter_ablated_models(full_model)]:
            errors[name] = compute_errors(problem, test_mask, predict_test_rows(model, problem, test_mask))["error"]
        fold_errors.append(errors)
    mean_errors = pd.DataFrame(fold_errors).mean()
    ratios = {f"{name}_ratio": mean_errors[name] / mean_errors["full"] for name in ABLATIONS}
    return {"error": mean_errors["full"]} | ratios


def main() -> None:
    """Print the ablation results for each table that the command line selects."""
    parser = create_argument_parser(__doc__)
    parser.add_argument("source", help=SOURCE_HELP)
    options = parser.parse_args()
    print_results((problem, evaluate_ablations(problem)) for problem in load_problems(options.source, options.only))


if __name__ == "__main__":
    main()
