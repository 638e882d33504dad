"""One module for each topic. Each has a list `RECORDS`; `conformance.record` gives the format."""
