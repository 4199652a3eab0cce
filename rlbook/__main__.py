"""`python -m rlbook`, the same as the `rlbook` command."""

from rlbook.cli import main

if __name__ == "__main__":
    main(prog_name="rlbook")
