"""Valid inference with machine-predicted variables and random data splits, for statsmodels."""

from sm_ppi import rts as rts
from sm_ppi.rts import RTSTest as RTSTest

__version__ = "0.1.0"
