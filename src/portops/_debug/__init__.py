"""The checks of ``using_config(debug=True)``."""
