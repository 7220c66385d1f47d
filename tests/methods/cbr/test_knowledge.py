"""An invalid knowledge file gives an error that names the key, and no file or condition causes a traceback."""

import random
from pathlib import Path

import pytest

from ibl_cli.cli.app import run_cli

# The columns are a number, a category, tags, a date and the target.
CASES = "n,c,t,d,y 1,a,p;q,2024-01-01,1.5 2,b,q,,2.5 ,a,,2024-02-01,4 0,,r,2024-03-01,8 5,b,p,2024-03-01,3"

FUZZ_SEEDS = range(30)
LEFT_OPERANDS = ["n", "c", "t", "d", "y", "query.n", "query.c", "case.d", "query.d", "prediction", "'t'"]
RIGHT_OPERANDS = [*LEFT_OPERANDS, "1", "a", "2024-01-02", "query.n * 2", "query.c*0", "1, 2", "nan", "1e999", "''"]
OPERATORS = ["=", "!=", "<", ">=", "in", "has"]
MALFORMED_TOKENS = ["", "'", '"', "(", "*", "query.", "\\", "é\udcff", "and", "="]
EDGE_CASE_VALUES = ["0", "-1", "1e-99", "1e100", "inf", "nan", "true", "''", "'a'", "[]", "{}", "[[]]", "2024-01-01"]
KINDS_AND_WEIGHTS = ["'linear'", "'gaussian'", "'equal'", "'edit'", "'tags'", "'more-is-better'", "2", "0"]


@pytest.mark.parametrize(
    ("knowledge", "message"),
    [
        ("[similarty]", "similarty: unknown key; did you mean 'similarity'?"),
        ("[similarity]\nn = 'gausian'", "similarity.n.kind: unknown kind 'gausian'; did you mean 'gaussian'?"),
        ("[similarity]\nn = { wieght = 1 }", "The choices are weight, kind, width"),
        ("[similarity]\nn = -1", "similarity.n: expected a non-negative weight, got -1"),
        ("[similarity]\nn = 'step'", "requires the key width"),
        ("[similarity]\nc = 'linear'", "similarity.c: linear does not apply to nominal column 'c'; choose from equal"),
        ("[similarity]\nc = { order = ['a'] }", "row 2, column 'c': 'b' is not in the knowledge file's similarity.c"),
        ("[similarity]\nc = { table = { a = { b = 2 } } }", "similarity.c.table.a.b: expected a similarity"),
        ("[similarity]\nc = { taxonomy = { a = ['b'], b = ['a'] } }", "its own ancestor"),
        ("[similarity]\ny = 1", "similarity.y: 'y' is not a feature"),
        ("[views.v]\nnn = 1", "views.v.nn: cases.csv has no column 'nn'; did you mean 'n'?"),
        ("[adapt]\nadd = 1", "expected entries headed [[adapt]]"),
        ("[[adapt]]\nadd = 1\n[[adapt]]\nper_unit = 1", "adapt[2]: per_unit requires the key column"),
        ("[[adapt]]\ncolumn = 'c'\nper_unit = 1", "use amounts"),
        ("[[adapt]]\nif = 'm > 1'\nadd = 1", "adapt[1].if 'm > 1': there is no column 'm'"),
        ("[[check]]\nrequire = 'prediction > 0'\nrepair = 'much'", "check[1].repair"),
        ("[[adapt]]\nif = 'query.y > 2'\nset = 3", "'y' is the target, so a rule cannot read it"),
        ("shortlist = ", "not valid TOML"),
    ],
)
def test_error_names_invalid_key(fit_case_base, knowledge, message):
    assert message in fit_case_base(CASES, knowledge, exit_code=1).stderr


def generate_condition(rng):
    """Return a random condition of one or two comparisons, sometimes with a malformed token."""
    token_choices = [LEFT_OPERANDS, OPERATORS, RIGHT_OPERANDS, ["and", "or"]] * 2
    tokens = [rng.choice(choices) for choices in token_choices]
    tokens = tokens[: rng.choice([3, 3, 7])]
    if rng.random() < 0.3:
        tokens[rng.randrange(len(tokens))] = rng.choice(MALFORMED_TOKENS)
    return " ".join(tokens)


def generate_toml_condition(rng):
    condition = generate_condition(rng).encode(errors="replace").decode()
    return f"'''{condition} '''"


def generate_value(rng, *valid_values):
    """Return one of `valid_values`, or occasionally an edge case."""
    return rng.choice(EDGE_CASE_VALUES if rng.random() < 0.1 else valid_values)


def generate_similarity_parameters(rng):
    """Return alternative contents for the inline table of a local similarity."""
    return [
        f"width = {generate_value(rng, '1')}",
        f"kind = 'step', width = {generate_value(rng, '2')}",
        "order = " + generate_value(rng, "['b', 'z', 'a']"),
        f"table = {{ a = {{ b = {generate_value(rng, '0.5', '1')} }} }}",
        "taxonomy = " + generate_value(rng, "{ z = ['a', 'b'] }"),
    ]


def generate_actions(rng):
    """Return alternative contents for an [[adapt]] entry."""
    column_line = f"column = '{rng.choice('nncd')}'"
    actions = [f"{column_line}\n{key} = {generate_value(rng, '2', '-3')}" for key in ("per_unit", "proportional")]
    actions += [f"{key} = {generate_value(rng, '2')}" for key in ("add", "multiply", "set", "min")]
    actions.append(f"{column_line}\namounts = {generate_value(rng, '{ a = 1 }')}")
    actions.append(f"learn = {generate_value(rng, 'true', 'false')}")
    return actions


def generate_knowledge(rng):
    """Return the text of a random knowledge file for CASES, which may be invalid."""
    similarity_parameters = generate_similarity_parameters(rng)
    actions = generate_actions(rng)
    top_level_lines = [
        "shortlist = " + generate_value(rng, "1", "9"),
        "tolerance = " + generate_value(rng, "'5%'", "1"),
    ]
    lines = top_level_lines[: rng.randrange(3)]
    for section in rng.sample(["similarity", "views.v"], rng.randrange(3)):
        [column_name] = rng.sample("nctd", 1)
        inline_table = f"{{ {rng.choice(similarity_parameters)} }}"
        lines += [f"[{section}]", f"{column_name} = {generate_value(rng, *KINDS_AND_WEIGHTS, inline_table)}"]
    if rng.random() < 0.6:
        lines += ["[[adapt]]", rng.choice(actions)]
        condition = generate_toml_condition(rng)
        if rng.random() < 0.3:
            lines.append(f"if = {condition}")
    if rng.random() < 0.3:
        lines += ["[[check]]", f"require = {generate_toml_condition(rng)}", f"repair = {generate_value(rng, '3')}"]
    return "\n".join(lines)


def run_command(command):
    """Return the exit code of `command`. An unhandled exception propagates, and fails the test."""
    return run_cli(command.split())


@pytest.mark.slow
def test_random_knowledge_files_cause_no_traceback(ibl, write_csv):
    write_csv("cases.csv", CASES)
    write_csv("queries.csv", "n,c,t,d,y 3,z,q;z,2024-01-09,7 ,a,,,")
    valid_file_count = 0
    for seed in FUZZ_SEEDS:
        rng = random.Random(seed)
        Path("k.toml").write_text(generate_knowledge(rng))
        target_options = rng.choice(["-t y", "-t y", "-t y --task classify", ""])
        if run_command(f"fit cases.csv {target_options} --method cbr --knowledge k.toml -o b.ibl --force") != 0:
            continue
        valid_file_count += 1
        ibl("cbr retrieve b.ibl queries.csv --explain --format table")
        if target_options:
            # The exit code is 2 if the file has no view.
            assert run_command("cbr reuse b.ibl queries.csv --view v --explain --format table") != 1
            ibl("cbr reuse b.ibl queries.csv -o proposed.csv")
            ibl("cbr revise b.ibl proposed.csv -o revised.csv")
            ibl("cbr retain b.ibl revised.csv --update-weights")
    assert valid_file_count > len(FUZZ_SEEDS) / 5


@pytest.mark.slow
def test_random_conditions_cause_no_traceback(fit_case_base):
    fit_case_base(CASES, options="--metric gower -k 1")
    arguments = ["cbr", "retrieve", "b.ibl", "--query", "n=1,c=a,d=2024-01-05", "--where"]
    exit_codes = {run_cli([*arguments, generate_condition(random.Random(seed))]) for seed in FUZZ_SEEDS}
    assert exit_codes == {0, 2}
