"""Any function of the rows, corrected by a bootstrap that follows the sampling design."""
