"""Count the tokens in DVLAW's two modules, and exit with 1 if together they are over the ceiling.

    python dev/size.py

Names, operators, numbers and strings count. Comments and layout do not, and a docstring is one token, so explaining the
code costs next to nothing. An f-string is one token under every version of Python.
"""

import sys
import tokenize
from pathlib import Path

CEILING = 159_000
ROOT = Path(__file__).resolve().parent.parent
MODULES = ("dvlaw.py", "schedule_grammar.py")
COUNTED = {"NAME", "OP", "NUMBER", "STRING"}


def count_tokens(path: Path) -> int:
    """Return the number of tokens in a Python file, as Python 3.11 splits it."""
    count = 0
    open_fstrings = 0  # Python 3.12 and later split an f-string into parts, which may hold other f-strings
    with path.open("rb") as source:
        for token in tokenize.tokenize(source.readline):
            kind = tokenize.tok_name[token.type]
            if kind == "FSTRING_START":
                if open_fstrings == 0:
                    count += 1
                open_fstrings += 1
            elif kind == "FSTRING_END":
                open_fstrings -= 1
            elif open_fstrings == 0 and kind in COUNTED:
                count += 1
    return count


def main() -> None:
    total = 0
    for name in MODULES:
        count = count_tokens(ROOT / name)
        print(f"{name}: {count:,} tokens")
        total += count
    print(f"Together: {total:,} tokens, against a ceiling of {CEILING:,}", flush=True)
    if total > CEILING:
        sys.exit(
            f"The modules are {total - CEILING:,} tokens over the ceiling. "
            "Remove or simplify code; shorter names and comments will not help."
        )


if __name__ == "__main__":
    main()
