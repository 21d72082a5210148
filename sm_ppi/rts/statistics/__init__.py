"""Single-split statistics: one file for each test, beside the numerical pieces that it uses."""
