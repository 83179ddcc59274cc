"""From records to a document: rows, columns, notes and charts."""
