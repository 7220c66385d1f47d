"""The confusion matrix of a cross-validated classifier."""

import numpy as np
import pyarrow as pa

from ibl_cli.data.cases import Cases
from ibl_cli.data.output_table import OutputTable
from ibl_cli.evaluation.cross_validation import CandidateResult


def compute_confusion_matrix(candidate: CandidateResult, cases: Cases) -> OutputTable:
    """Count the held-out predictions of `candidate`, with a row per actual class and a column per predicted class."""
    class_count = len(cases.classes)
    predicted_codes = candidate.predictions.astype(np.intp)
    actual_codes = cases.require_labeled().targets[candidate.test_rows].astype(np.intp)
    counts = np.bincount(predicted_codes * class_count + actual_codes, minlength=class_count**2)
    count_columns = counts.reshape(class_count, class_count)
    return OutputTable(["", *cases.classes], [pa.array(cases.classes), *count_columns])
