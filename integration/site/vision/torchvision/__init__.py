"""Stands in for torchvision, which SGLang imports for its image models and these tests never use.

The real one works only with the build of torch that it was made for.
"""

import sys
from unittest.mock import MagicMock

for name in "io", "transforms", "transforms.functional", "transforms.v2":
    sys.modules[f"torchvision.{name}"] = globals()[name] = MagicMock(name=name)
