"""Where values come from: built-in functions, scripts, programs and tables, with store and workers."""
