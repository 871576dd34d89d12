"""Self-contained HTML pages: the report on a program, and the plots of a sweep."""
