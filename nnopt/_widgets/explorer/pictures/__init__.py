"""What is drawn of a scene: for the page, for a notebook's still, and for export."""
