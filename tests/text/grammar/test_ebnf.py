"""The syntax of GBNF and Lark, and what is refused."""

import re
from pathlib import Path

import pytest

# As in vLLM's documentation, now and before it took up GBNF.
SQL = """
    root ::= select_statement

    select_statement ::= "SELECT " column " from " table " where " condition

    column ::= "col_1 " | "col_2 "

    table ::= "table_1 " | "table_2 "

    condition ::= column "= " number

    number ::= "1 " | "2 "
"""
LARK_SQL = """
    ?start: select_statement

    ?select_statement: "SELECT " column_list " FROM " table_name

    ?column_list: column_name ("," column_name)*

    ?table_name: identifier

    ?column_name: identifier

    ?identifier: /[a-zA-Z_][a-zA-Z0-9_]*/
"""
SPREAD_OUT = """# A list.
item-name ::= [a-z_]+   # "not a string"
root ::= (
    "[" item-name ( "," item-name ){ 0 , 2 } "]"
  | "#"
)
  | "none"
"""

CASES = [
    (SQL, ["SELECT col_1  from table_2  where col_2 = 1 "], ["SELECT col_3"]),
    (LARK_SQL, ["SELECT a,b_1 FROM t"], ["SELECT 1 FROM t"]),
    (SPREAD_OUT, ["[a,b,c]", "#", "none"], ["[a,b,c,d]", "[]"]),
    ("\ufeff" + SPREAD_OUT.replace("\n", "\r\n").replace("  ", "\t").strip(), ["[a]"], ["a"]),
    (r'root ::= "\"\\\n\x41\u00e9\U0001F600" [\]\-^\t] [^\x00-\x7F]', ['"\\\nAé😀-日'], ["A"]),
    ('root ::= [-a] [a-] [^] . ""', ["--\n日"], ["b-aa", "--a"]),
    ('root ::= "a"{2} "b"{1,} "c"?+ | ', ["aab", "aabbcc", ""], ["ab", "aa"]),
    ('root ::= ("c" x) x\nx ::= "a"{0,2}', ["c", "caaaa"], ["caaaaa"]),
    ('root ::= x "," x\nx ::= "a" (=(","))', ["a,a"], ["a,,a"]),
    ('root ::= root "+" root | "(" root ")" | [0-9]', ["(1+2)+3"], ["(1+2", "1+"]),
    ("greeting: 'hi ' name // who\nname: 'Al'\n  | 'Bo'", ["hi Al", "hi Bo"], ["Al"]),
    ('N: "0".."9"\nstart: "no"i [N ~ 2..3] -> alias\n | [0-1]+', ["No", "nO12", "01"], ["no1"]),
    (r"start: /a\/./is", ["A/\n"], ["a/"]),
]


@pytest.mark.parametrize(("source", "good", "bad"), CASES)
def test_a_grammar_accepts_its_texts(small, source, good, bad):
    assert small.accepted(["ebnf", source], good + bad) == good


@pytest.mark.parametrize(
    ("source", "cause", "line", "column"),
    [
        ('root ::= "é" x', "the rule x is not defined", 1, 14),
        ('root ::= "a"\r\nroot ::= "b"', "the rule root is defined twice", 2, 1),
        ('root ::= "a\nx ::= "b"', "no quote closes the string", 1, 10),
        ("root ::= [a", "no ] closes the class", 1, 10),
        ('root ::= ("a"\nx ::= "b"', "no ) closes the group", 1, 10),
        ('root ::= "a")', "an unexpected )", 1, 13),
        ("root ::= <think>", "an unexpected <", 1, 10),
        (r"root ::= [\d]", r"the escape \d is not supported", 1, 11),
        ('root = "a"', "a rule must begin with its name and ::=", 1, 1),
        ('root ::= x\nx: "a"', "rules with ::= and with : are mixed", 2, 1),
        ('start: "a"\n%ignore " "', "%ignore is not supported", 2, 1),
        ('start: A\nA.2: "a"', "a rule's priority is not supported", 2, 1),
        ("%import common.WS", "%import is not supported", 1, 1),
        ('start: "a".."bc"', "a range needs two characters in order", 1, 8),
        ("start: /a(/", "no ) closes the group, at character 2 of the pattern", 1, 8),
    ],
)
def test_a_refusal_names_the_cause_and_its_place(small, source, cause, line, column):
    place = f"at line {line}, column {column} of the grammar"
    assert small.refusal(["ebnf", source]) == f"{cause}, {place}"


@pytest.mark.parametrize("source", ["", "# nothing", 'x ::= "a"'])
def test_gbnf_needs_a_root(small, source):
    assert small.refusal(["ebnf", source]) == "the grammar has no rule named root"


def test_every_start_of_a_grammar_is_read_or_refused(small):
    for source, _, _ in CASES:
        for size in range(len(source)):
            refusal = small.refusal(["ebnf", source[:size]])
            assert re.fullmatch(r"|no text can .*|.* named root|.* of the grammar", refusal)


def test_the_manuals_examples_work(small):
    manual = (Path(__file__).parents[3] / "docs" / "grammars.md").read_text()
    sums, query = manual.split("```")[1::2]
    assert small.accepted(["ebnf", sums], ["(12 + x) * 3", "12+x"]) == ["(12 + x) * 3"]
    assert small.accepted(["ebnf", query], ["select a,b LIMIT 10", "a"]) == ["select a,b LIMIT 10"]
