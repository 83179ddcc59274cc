"""Pure formulas, by operator family. docs/formulas.md derives them."""
