"""Events out of files and tables, and the results stored beside them."""
