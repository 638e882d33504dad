"""The random draws that `portops.random` defines on first use."""
