"""The run folder and its files. Nothing here imports TensorFlow."""
