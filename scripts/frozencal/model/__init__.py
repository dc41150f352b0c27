"""From a study to the model that answers: its rules, folder, estimator, ONNX form and audit."""
