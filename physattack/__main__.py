"""`python -m physattack`."""

from physattack.cli.main import main

main()
