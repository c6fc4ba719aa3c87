"""`nnopt site`: notebooks as static pages, in which views are live and questions are marked."""
