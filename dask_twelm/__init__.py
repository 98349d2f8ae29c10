"""Twin extreme learning machines, supervised and semi-supervised, out of core on Dask.

Names are imported when first used, so that the command line starts at once.
"""

import lazy_loader

from . import _old_modules as _old_modules

__version__ = "0.3.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
