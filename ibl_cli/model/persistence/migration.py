"""Convert the config of an earlier format to the current one.

Migrations work on the undecoded JSON, so the tags and keys here are those of the file, not Python names.
"""

import re
from typing import Any

type ModelConfig = dict[str, Any]

# Format 1 has the error estimate only as a line of the summary. An error reads "RMSE 1,234" or "12% wrong".
ESTIMATE_SUMMARY_PATTERN = re.compile(
    r"(?P<model_error>.+) on (?P<row_count>[\d,]+) held-out rows?; always guessing .+: (?P<baseline_error>.+)"
)
ERROR_DECORATION_PATTERN = r"RMSE |,|% wrong"
# Format 1 does not store the probability floor, which is this constant divided by the number of classes.
FORMAT_1_TOTAL_PROBABILITY_FLOOR = 0.02


def migrate_config(config: ModelConfig) -> ModelConfig:
    """Return `config` in the current format, without modifying it."""
    return _migrate_format_1(config) if config["format"] == 1 else config


def _migrate_format_1(config: ModelConfig) -> ModelConfig:
    """Convert a config of format 1, whose dict "learned" holds both the method's state and the history."""
    config = dict(config)
    settings = config["settings"]
    learned = dict(config.pop("learned"))
    entries = [{"$": "Change"} | entry for entry in learned.pop("history", [])]
    config["history"] = {"$": "History", "changes": entries, "last_id": learned.pop("last_id", 0)}

    summary_items = dict(line.split(": ", 1) for line in config["remarks"])
    config["estimates"] = _parse_estimates(summary_items.pop("estimate", ""))
    config["remarks"] = summary_items

    if config["given"].get("reduce") == "condense":
        # The user's settings only imply the method and the k for which the prototypes were selected.
        implied_settings = {name: settings[name] for name in ("method", "k") if name in settings}
        config["given"] = config["given"] | implied_settings

    class_count = len(config["target"].get("levels", ())) if config["target"] else 0
    config["state"] = _migrate_state(settings.get("method", "auto"), learned, class_count) if learned else None
    return config


def _parse_estimates(summary_line: str) -> list[ModelConfig]:
    """Return the encoded estimates of the model and of the baseline in a `summary_line` of format 1, if it has them."""
    match = ESTIMATE_SUMMARY_PATTERN.fullmatch(summary_line)
    if match is None:
        return []
    row_count = int(match["row_count"].replace(",", ""))
    estimates = []
    for split, error_text in (("shuffled", match["model_error"]), ("baseline", match["baseline_error"])):
        error = float(re.sub(ERROR_DECORATION_PATTERN, "", error_text))
        scores = {"rmse": error} if error_text.startswith("RMSE") else {"accuracy": 1 - error / 100}
        estimates.append({"$": "Estimate", "split": split, "rows": row_count, "scores": scores})
    return estimates


def _migrate_state(method_name: str, learned: ModelConfig, class_count: int) -> ModelConfig:
    """Return the encoded state record for the untagged dict `learned` of format 1."""
    match method_name:
        case "auto":
            return _migrate_ensemble(learned, class_count)
        case "cbr":
            return {"$": "Amounts", "operators": [{"$": "Operator"} | rule for rule in learned["amounts"]]}
        case _:  # An RBF network.
            return {"$": "Layer"} | learned


def _migrate_ensemble(learned: ModelConfig, class_count: int) -> ModelConfig:
    """Return the encoded parameters of the default method.

    Format 1 has one distance and one additive model, which starts from the mean and predicts probabilities instead of
    log-odds.
    """
    effects = [
        {"$": "Effect"} | {key: value for key, value in effect.items() if key != "knows_gaps"}
        for effect in learned["trend"]
    ]
    stacking_weights = {name: weight for name, weight in learned["mix"].items() if weight}
    if not effects:
        # Without an additive model, format 1 uses the kriging estimate for the components that depend on one.
        vote_weight = stacking_weights.get("vote", 0.0)
        stacking_weights = {"vote": vote_weight, "kriged": 1 - vote_weight}
    return {
        "$": "Recipe",
        "neighbors": learned["neighbors"],
        "kriging": {"$": "Kriging"} | learned["kriging"],
        "trends": [{"$": "Trend", "effects": effects}] if effects else [],
        "mix": stacking_weights,
        "power": learned["power"],
        "floor": FORMAT_1_TOTAL_PROBABILITY_FLOOR / max(class_count, 1),
    }
