"""The code in the docs."""

import re

BLOCK = re.compile(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def examples(page):
    return "\n".join(BLOCK.findall(page.read_text()))
