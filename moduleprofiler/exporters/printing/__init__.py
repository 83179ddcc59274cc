"""What LaTeX, Typst and Word share: pages, fonts, and a table fitted to them."""
