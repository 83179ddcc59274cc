"""The table of modules: choosing and folding its rows."""
