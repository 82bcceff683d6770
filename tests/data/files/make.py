"""Writes the HDF5 file of this folder, with h5py."""

from pathlib import Path

import h5py
import numpy as np

with h5py.File(Path(__file__).parent / "kinds.h5", "w") as file:
    rows = np.arange(60).reshape(10, 2, 3)
    file.create_dataset("train/x", data=rows.astype("f4"), chunks=(4, 2, 3), compression="gzip")
    file["train/labels"] = np.arange(10) % 3
    file["big_endian"] = rows.astype(">i2")
    file["half"] = rows.astype("f2")
    file["flags"] = np.array([True, False])
    file["scalar"] = 2.5
    file["names"] = ["a", "b"]
    file.create_dataset("lzf", data=rows, compression="lzf")
    file.create_dataset("unwritten", (10**12,), "f4", chunks=(1024,))
    file.create_dataset("elsewhere", (4,), "u1", external=[("make.py", 0, 4)])
    file["link"] = h5py.ExternalLink("kinds.h5", "half")
