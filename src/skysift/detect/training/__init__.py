"""Making a detector from labelled images. Only `fit_network`, `model` and `backbone` import PyTorch."""

USUAL_STEPS = 5000  # here, so that `--help` can show it without importing the rest
