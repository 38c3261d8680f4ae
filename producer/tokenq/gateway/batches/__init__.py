"""`/v1/files` and `/v1/batches`. An archiver runs the batches; these only read and write tables."""
