"""The multilayer perceptron, its loss, and the data that it learns."""
