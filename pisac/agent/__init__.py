"""`losses` and `variables`, under the names by which users' objectives import them."""

import sys

from pisac.core import losses, variables

sys.modules.update({f"{__name__}.losses": losses, f"{__name__}.variables": variables})
