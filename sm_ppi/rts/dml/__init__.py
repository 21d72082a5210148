"""Double machine learning, repeated over splits and calibrated by subsampling."""

from sm_ppi.rts.dml.model import DML as DML
from sm_ppi.rts.dml.results import DMLResults as DMLResults
