"""The replay, and the pipeline that turns it into batches."""
