"""The address that saved files name. The code is in ``sm_ppi.storage``."""
