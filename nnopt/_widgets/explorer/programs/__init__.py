"""What a page needs to compute a scene by itself: its graphs as JavaScript, and their equations."""
