"""`python -m tokenq`."""

from tokenq.cli import main

main()
