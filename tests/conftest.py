"""Where there is no GPU, Triton's kernels run under its interpreter."""

import os
import shutil

# Triton reads this when it is first imported, which torch or transformers may do at any time.
os.environ.setdefault("TRITON_INTERPRET", "0" if shutil.which("nvidia-smi") else "1")
