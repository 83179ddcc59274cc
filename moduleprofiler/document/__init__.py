"""What every format shares: tables, captions, notes, number formats and charts."""
