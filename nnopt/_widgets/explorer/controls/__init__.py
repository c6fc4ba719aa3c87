"""The stock ipywidgets that edit a scene."""
