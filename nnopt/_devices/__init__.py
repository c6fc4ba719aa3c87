"""The CPU and CUDA behind one interface: move arrays, compile kernels, launch them."""
