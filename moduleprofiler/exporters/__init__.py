"""One class for each format. Each sees only a Document, and owns its escaping."""
