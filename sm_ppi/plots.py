"""Figures of results. Each function returns the matplotlib figure."""

METHOD_COLORS = {
    "tuned": "#0072B2",
    "ppi": "#009E73",
    "labeled": "#666666",
    "naive": "#D55E00",
    "wang": "#CC79A7",
    "wang parametric": "#E69F00",
    "wang nonparametric": "#882255",
    "ppi_py": "#56B4E9",
}
