"""Run BOMS on the molecules of an npz file, in an environment of its own: cells_peer_boms.py IN OUT BANDWIDTH."""

import sys
import time

import numpy as np
from boms import run_boms

molecules, start = np.load(sys.argv[1]), time.process_time()
cell = run_boms(molecules["x"], molecules["y"], molecules["gene"], epochs=30, h_s=float(sys.argv[3]), h_r=0.4, K=30)[1]
np.savez(sys.argv[2], cell=cell, seconds=time.process_time() - start)
