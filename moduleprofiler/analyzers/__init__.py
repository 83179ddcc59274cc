"""One analyzer for each measure. Each gives columns of the table."""
