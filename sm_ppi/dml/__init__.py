"""Double machine learning, repeated over splits and calibrated by subsampling."""

from sm_ppi.dml.model import DML as DML
from sm_ppi.dml.results import DMLResults as DMLResults
