"""Checks of the claims that a notebook's text makes about its results."""

import os
import sys


def check_claim(holds: object, claim: str) -> None:
    """Report a claim that the results contradict, without stopping the notebook.

    Args:
        holds: A true value if the results support the claim.
        claim: The claim, as a sentence.

    Raises:
        AssertionError: If the claim is false and the environment variable `RLBOOK_STRICT_CLAIMS`
            is 1, as it is when pytest runs the notebooks.
    """
    if holds:
        return
    message = f"With these settings, this claim in the text does not hold: {claim}"
    if os.environ.get("RLBOOK_STRICT_CLAIMS") == "1":
        raise AssertionError(message)
    print(message, file=sys.stderr)
