"""What a profile found, as typed values, and their saved form."""
