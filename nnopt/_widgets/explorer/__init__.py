"""The explorer: controls edit a scene, and pictures are made from it."""
