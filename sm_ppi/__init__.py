"""Valid inference with machine-predicted variables and random data splits, for statsmodels."""

from sm_ppi import datasets, rts
from sm_ppi.ppi.glm import PPIGLM
from sm_ppi.ppi.iv import PPIIV
from sm_ppi.ppi.ols import PPIOLS
from sm_ppi.ppi.quantile import PPIQuantReg
from sm_ppi.rts import RTSTest
from sm_ppi.rts.dml import DML
from sm_ppi.wang.model import WangOLS

__all__ = [
    "DML",
    "PPIGLM",
    "PPIIV",
    "PPIOLS",
    "PPIQuantReg",
    "RTSTest",
    "WangOLS",
    "datasets",
    "rts",
]
__version__ = "0.1.0"
