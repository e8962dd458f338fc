"""What is fitted on held-out facts: the ensemble weights, and the tools for calibration."""

from kge_keras.fitting.named import Named
from kge_keras.fitting.regression import SHARED, Prior, Regression
from kge_keras.fitting.shortlist import Shortlists, negative_log_likelihood
