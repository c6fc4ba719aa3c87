"""What an explorer races, and its runs. No widget is in here."""
