# A file that may be written to must still be closed.

# --- given
# setting = true

# --- left alone
import h5py
def read(path, index):
    with h5py.File(path, "a") as file:  # <- suspect
        return file["x"][index]
