# The object that is called may augment the sample at random.

# --- given
# hypothesis.speculative = true

# --- left alone
from PIL import Image


class Photos:
    def __getitem__(self, index):
        return self.prepare(Image.open(self.names[index]))  # <- suspect
