"""Valid inference with machine-predicted variables and random data splits, for statsmodels."""

from sm_ppi import rts as rts
from sm_ppi.rts import RTSTest as RTSTest
from sm_ppi.rts.dml import DML as DML

__version__ = "0.1.0"
from sm_ppi.ppi.ols import PPIOLS
from sm_ppi import datasets as datasets
from sm_ppi.wang.model import WangOLS as WangOLS
from sm_ppi.ppi.glm import PPIGLM as PPIGLM
from sm_ppi.ppi.iv import PPIIV as PPIIV
from sm_ppi.ppi.quantile import PPIQuantReg as PPIQuantReg
