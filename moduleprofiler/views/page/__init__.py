"""What the web page adds to a document."""
