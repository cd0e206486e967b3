"""`python -m pinfold` is the `pinfold` command."""

from pinfold.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
