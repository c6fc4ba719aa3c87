"""A tournament as one web page, with a card of each entrant's measured properties."""
