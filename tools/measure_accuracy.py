"""Simulates, trains and evaluates on public data, and prints the tables of docs/performance.md.

    python -m tools.measure_accuracy DATA_DIRECTORY [SECTION...] [--update]

docs/data.md describes the data. Scenes and models are cached, and are built again when their code
or their inputs change.
"""

import argparse
import re
import sys
import time
from pathlib import Path

import aed_daemon.cli  # noqa: F401  (first, for its one BLAS thread)

# isort: split
import pooch

from aed_daemon.errors import UserError
from tools.accuracy.experiments import Experiments
from tools.accuracy.scenes import SceneBuilder
from tools.accuracy.sections import DEFAULT_SECTIONS, SECTIONS, Cell, Table

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"


def format_table(table: Table) -> str:
    def format_cell(cell: Cell) -> str:
        return "" if cell is None else f"{cell:.2f}" if isinstance(cell, float) else str(cell)

    header, *rows = (f"| {' | '.join(map(format_cell, row))} |\n" for row in table)
    return "".join([header, "|---|" + "--:|" * (len(table[0]) - 1) + "\n", *rows])


def replace_table(markdown: str, docs_directory: Path) -> None:
    """Replaces the table that has the same header."""
    header = markdown.partition("\n")[0]
    pattern = re.compile(rf"^{re.escape(header)}\n(\|.*\n)+", re.MULTILINE)
    for page in docs_directory.glob("*.md"):
        if match := pattern.search(text := page.read_text()):
            page.write_text(text[: match.start()] + markdown + text[match.end() :])
            return
    raise UserError(f"no table in {docs_directory} has the header {header}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("sections", nargs="*", choices=SECTIONS, help="default: the quick ones")
    parser.add_argument("--cache", type=Path, default=pooch.os_cache("aed-daemon") / "accuracy")
    parser.add_argument("--update", action="store_true", help="also replace the tables in docs/")
    arguments = parser.parse_args()
    experiments = Experiments(SceneBuilder(arguments.data_directory, arguments.cache))
    has_failed = False
    for name in arguments.sections or DEFAULT_SECTIONS:
        print(f"## {name}\n", flush=True)
        start_s = time.process_time()
        try:
            for markdown in map(format_table, SECTIONS[name](experiments)):
                print(markdown, flush=True)
                if arguments.update:
                    replace_table(markdown, DOCS_DIRECTORY)
        except UserError as error:  # the other sections may not need what is missing
            print(f"{name}: {error}", file=sys.stderr)
            has_failed = True
        print(f"{name}: {time.process_time() - start_s:.0f} s of CPU", file=sys.stderr)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
