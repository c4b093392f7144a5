"""One file that is opened anew for every sample.

Evidence: One path is opened for each sample.
Experiment: `keep_files_open`
Fix: Keep one handle per process, unless it writes.
Limits: The experiment covers HDF5, zip, tar, NumPy, torch and pandas, but no plain `open`. `run` counts HDF5 alone.
"""
