"""Live views. Each is one anywidget, whose page draws the controls and predicts the kernel."""
