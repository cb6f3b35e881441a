import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def rule_ids():
    """The first argument, or the `id`, of every call that makes a finding."""
    for file in (ROOT / "envprof").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Call) and re.fullmatch(
                r"(cause\.|wording\.)?[Ff]inding", ast.unparse(node.func)
            ):
                given = [*node.args[:1], *(keyword.value for keyword in node.keywords if keyword.arg == "id")]
                yield from (found.value for found in given if isinstance(found, ast.Constant))


def test_every_rule_has_an_entry_and_every_entry_a_rule():
    text = "".join((ROOT / "docs" / page).read_text() for page in ("findings.md", "causes.md"))
    entries = set(re.findall(r"^### `([a-z0-9-]+)`$", text, re.MULTILINE))
    assert entries == set(rule_ids())
