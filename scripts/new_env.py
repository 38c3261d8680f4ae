"""`new_env.py EXAMPLE TARGET` copies a settings file, with a new secret for each empty value."""

import os
import re
import secrets
import sys
from pathlib import Path


def main(example: str, target: str) -> None:
    os.umask(0o077)
    text = re.sub(r"(?m)^\w+=$", lambda m: m[0] + secrets.token_hex(24), Path(example).read_text())
    with Path(target).open("x") as file:
        file.write(text)
    print(f"Wrote {target}, with new passwords.")


if __name__ == "__main__":
    main(*sys.argv[1:])
