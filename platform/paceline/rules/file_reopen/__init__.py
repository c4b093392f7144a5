"""One file that is opened anew for every sample.

Evidence: One path is opened for each sample.
Experiment: `keep_files_open`
Fix: One handle per process.
Limits: Tested for HDF5, zip, tar, NumPy, torch and pandas; a plain `open` is only located. `run` counts HDF5 alone.
"""
