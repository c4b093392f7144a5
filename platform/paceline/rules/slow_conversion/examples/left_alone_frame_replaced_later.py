# Arrays that were made in `__init__` would be out of date.

# --- given
# row.call = "pandas.core.indexing._LocationIndexer.__getitem__"

# --- left alone
class Table:
    def __init__(self, frame):
        self.frame = frame

    def refresh(self):
        self.frame = load()

    def __getitem__(self, index):
        row = self.frame.iloc[index]  # <- suspect
        return row[FEATURES].values.astype("float32"), row["price"]
