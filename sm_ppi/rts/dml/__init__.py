"""Double machine learning, repeated over splits and calibrated by subsampling."""
