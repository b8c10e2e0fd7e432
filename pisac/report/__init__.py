"""Statistics, figures and tables from folders of runs. Nothing here imports TensorFlow."""
