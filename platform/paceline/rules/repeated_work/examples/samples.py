# A pure `__getitem__` is memoized, with a capacity that follows from the size of a sample.

# --- given
# hypothesis.speculative = true

# --- before
from PIL import Image


class Photos:
    def __getitem__(self, index):
        return Image.open(self.names[index])  # <- suspect

# --- after: keep each sample once it is prepared
import functools

from PIL import Image


class Photos:
    @functools.lru_cache(maxsize=900_000)  # about 1 GB at most
    def __getitem__(self, index):
        return Image.open(self.names[index])
