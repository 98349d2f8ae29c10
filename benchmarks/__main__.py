import os

# These would make BLAS run an older processor's kernels. It reads them once, as NumPy is imported.
for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(name, None)

from .command import main  # noqa: E402

main()
