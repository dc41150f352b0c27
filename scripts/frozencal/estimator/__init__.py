"""`CalibratedProbe`: the workflow's probing track as a scikit-learn classifier."""
