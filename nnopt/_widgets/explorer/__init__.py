"""The explorer: edits change a scene, and pictures and programs are made from it."""
