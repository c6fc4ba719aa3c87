"""Live views: ipywidgets controls around canvases that JavaScript draws and plays."""
