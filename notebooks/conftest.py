"""Under pytest, a notebook's false claim is an error."""

import os

os.environ["RLBOOK_STRICT_CLAIMS"] = "1"
