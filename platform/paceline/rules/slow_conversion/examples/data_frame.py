# The columns become arrays in `__init__`.

# --- given
# row.call = "pandas.core.indexing._LocationIndexer.__getitem__"

# --- before
class Table:
    def __init__(self, frame):
        self.frame = frame

    def __getitem__(self, index):
        row = self.frame.iloc[index]  # <- suspect
        return row[FEATURES].values.astype("float32"), row["price"]

# --- after: read the frame's columns as arrays, made once
class Table:
    def __init__(self, frame):
        self.frame = frame
        self.array = self.frame[FEATURES].values.astype("float32")
        self.price_column = self.frame["price"].to_numpy()

    def __getitem__(self, index):
        return self.array[index].copy(), self.price_column[index]
