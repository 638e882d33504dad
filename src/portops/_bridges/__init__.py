"""Bridges to libraries with their own autodiff or laziness, each imported on first use."""

from portops._bridges import dynamo

dynamo.set_marks()
