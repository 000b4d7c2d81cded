"""`fit_curves`: one model, fitted globally to each of many curves."""
